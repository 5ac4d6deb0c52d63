"""Checking that a repo in the store is whole."""
