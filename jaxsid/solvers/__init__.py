"""`fit`, and one file for each solver."""
