"""Reaching a running mount from another process. It loads no heavy library, so commands start fast."""

from lakefuse.session.calls import Reply, call, request
from lakefuse.session.places import Place, find_mount, locate, locate_mountpoint

__all__ = ["Place", "Reply", "call", "find_mount", "locate", "locate_mountpoint", "request"]
