"""Workers: they take pipelines' jobs from a mount, and run the commands."""
