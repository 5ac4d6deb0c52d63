"""The file system, with no FUSE in it: `filesystem` works on inodes, and `files` on paths."""
