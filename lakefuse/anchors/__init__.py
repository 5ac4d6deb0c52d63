"""Anchors: append-only places outside the store that hold the hashes of family trees."""
