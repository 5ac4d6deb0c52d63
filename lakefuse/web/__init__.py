"""The read-only web page. It is a client of the mount, and runs as the user who started it."""
