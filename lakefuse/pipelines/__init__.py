"""Pipelines: the daemon plans jobs and lands their output, and only workers run their commands."""
