"""Sending staged bytes to the store before their commit: to save time, and to free the local disk."""
