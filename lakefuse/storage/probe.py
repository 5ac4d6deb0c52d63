"""Find out whether a store honours put-if-absent, on which every ref update rests."""

import os
from contextlib import suppress

from lakefuse.errors import StoreError
from lakefuse.storage.base import Storage


class UnsafeStore(StoreError):
    code = "unsafe_store"
    hint = "use a server that honours conditional writes, such as Amazon S3 or MinIO, or mount --read-only"


def require_conditional_writes(storage: Storage) -> None:
    """Raise `UnsafeStore` unless a second `create` of one key is refused and changes nothing."""
    key = f"probes/{os.urandom(16).hex()}"
    created = storage.create(key, b"first")
    overwritten = storage.create(key, b"second") or storage.get(key) != b"first"
    # A writer may lack the right to delete, and five stray bytes harm nobody.
    with suppress(StoreError):
        storage.delete(key)
    if overwritten or not created:
        raise UnsafeStore(
            f"the server of {storage.url} ignores conditional writes, "
            "so two mounts could overwrite each other's commits"
        )
