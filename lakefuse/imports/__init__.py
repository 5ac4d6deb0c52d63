"""Bringing in data from a bucket or a directory, where it lies or as a copy."""
