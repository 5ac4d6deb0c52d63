"""Looking after a store: copying data out, checking it, and collecting garbage."""
