"""Copying a lake to another store, and restoring damaged objects from such a copy."""
