"""Garbage collection, and the leases and holds that keep content from it."""
