"""Running a recorded command again."""
