"""What `run --input`, `rerun` and `refresh` know about a job that watching it would not show.

It rides among the supervisor's arguments, where every mount that meets the job finds it.
"""

from base64 import b64decode, b64encode
from functools import lru_cache

import msgspec

from lakefuse.provenance.records.model import OutsideFile, Run, encode

STEP_VARIABLE = "LAKEFUSE_REFRESH"
"""Set for the steps that `refresh` runs."""


class Instructions(msgspec.Struct, frozen=True, omit_defaults=True):
    declared: tuple[bytes, ...] = ()
    outside: tuple[OutsideFile, ...] = ()
    directory: bytes = b""
    """Set for a replay, whose last argument is the recorded command."""
    job: bytes = b""
    """Set where that command is one step of this larger one, which runs in `job_directory`."""
    job_directory: bytes = b""
    branch_paths: tuple[bytes, ...] = ()
    is_rerun: bool = False
    code_of: Run | None = None
    """The run whose code has been checked out for it, where the daemon cannot see that."""

    def word(self) -> str:
        return b64encode(encode(self)).decode()

    @staticmethod
    @lru_cache(maxsize=32)
    def from_word(word: bytes) -> "Instructions":
        try:
            return msgspec.msgpack.decode(b64decode(word), type=Instructions)
        except ValueError:
            return Instructions()
