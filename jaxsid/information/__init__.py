"""Ranks, neighbours, entropies and their significance."""
