"""Measurements as pytrees, and their smoothing."""
