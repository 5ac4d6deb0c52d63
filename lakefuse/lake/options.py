"""How a lake is opened, and where its parts go by default."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from lakefuse.history.store import DEFAULT_CACHE_SIZE
from lakefuse.platform.homes import data_home, home
from lakefuse.storage import canonical_url


def default_store() -> str:
    return str(data_home() / "store")


@dataclass(frozen=True)
class Options:
    store: str
    mountpoint: Path | None = None
    state: Path | None = None
    cache_size: int = DEFAULT_CACHE_SIZE
    endpoint_url: str | None = None
    read_only: bool = False
    allow_other: bool = False
    allow_hooks: bool = False
    allow_sources: tuple[str, ...] = ()
    provenance: str = "full"
    auto_anchor: tuple[str, ...] = ()
    cache: Path | None = None
    """A directory that other processes may use too, in place of the state directory's own."""
    is_temporary: bool = False
    """The state directory goes when the lake is closed."""

    @property
    def state_directory(self) -> Path:
        if self.state is not None:
            return self.state
        # One bucket name can mean different stores on different servers.
        url = canonical_url(self.store)
        endpoint = self.endpoint_url or os.environ.get("AWS_ENDPOINT_URL", "")
        address = url if url.startswith("/") else f"{url} {endpoint}"
        return home("XDG_STATE_HOME", ".local/state") / hashlib.sha256(os.fsencode(address)).hexdigest()[:16]
