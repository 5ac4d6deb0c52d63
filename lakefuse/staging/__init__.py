"""A branch's uncommitted changes, laid over a commit and kept durably on this machine."""
