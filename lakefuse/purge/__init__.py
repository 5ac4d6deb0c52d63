"""Erasing files from every commit, cache and pack that holds their bytes."""
