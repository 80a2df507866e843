"""`identify_many`: the search of one fixed dictionary, compiled for a batch of records."""
