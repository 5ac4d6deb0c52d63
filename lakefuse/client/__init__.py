"""Reaching a running mount from another process. It loads no heavy library, so commands start fast."""

from lakefuse.client.calls import Progress, Reply, call, request
from lakefuse.client.places import Place, find_mount, locate, locate_mountpoint

__all__ = ["Place", "Progress", "Reply", "call", "find_mount", "locate", "locate_mountpoint", "request"]
