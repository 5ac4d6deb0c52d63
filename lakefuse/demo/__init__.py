"""`lakefuse demo`: the main workflow on sample data, as shell commands."""
