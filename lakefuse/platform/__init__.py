"""All that differs by operating system or interpreter."""
