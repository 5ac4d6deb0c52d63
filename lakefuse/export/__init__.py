"""Copying committed files out of a store, with no state directory."""
