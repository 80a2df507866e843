"""Formulas, dictionaries and the structures of a vector field."""
