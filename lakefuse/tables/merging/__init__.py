"""Merges two changed versions of a table, by key and by cell."""
