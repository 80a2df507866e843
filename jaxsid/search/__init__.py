"""The search for a model: candidate terms, selection, validation and invariants."""
