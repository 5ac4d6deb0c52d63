"""One module for each group of pages. A view asks the mount, and hands the answer to a template."""
