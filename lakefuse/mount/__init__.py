"""The FUSE edge. Only this package imports pyfuse3 and trio."""
