"""Immutable, content-addressed objects: chunks, trees, the packs that hold them, index and cache."""
