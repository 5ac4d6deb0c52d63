"""The one table of actions, queries and commands that control files, xattrs and clients all reach."""
