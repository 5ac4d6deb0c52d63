"""What happened in a lake: journals, refs and commits, and diff, merge, log and blame over them."""
