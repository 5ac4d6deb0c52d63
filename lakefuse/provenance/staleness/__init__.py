"""Which outputs are out of date, and why."""
