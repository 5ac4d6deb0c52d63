"""Watching what programs read and write, until a commit stores it."""
