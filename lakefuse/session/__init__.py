"""The same calls, through a mount or in this process. It loads no heavy library, so commands start fast."""

from lakefuse.session.locating import find_mount, locate, locate_mountpoint
from lakefuse.session.mounted import Mounted
from lakefuse.session.places import Place, Reply, ask, call, request

__all__ = ["Mounted", "Place", "Reply", "ask", "call", "find_mount", "locate", "locate_mountpoint", "request"]
