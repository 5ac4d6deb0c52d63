"""Staged changes that are kept in the store: a branch's shared log, and transactions."""
