"""A dataset's family tree: its versions on every branch, their labels, and what changed in each."""
