"""A result's inputs, read from the store itself. The result's commit names their bytes by hash."""

from collections.abc import Callable

import msgspec

from lakefuse.errors import Corrupt, NotFound
from lakefuse.history import refs
from lakefuse.history.diff import walk
from lakefuse.history.store import temporary_store
from lakefuse.names import path_to_json, show_path
from lakefuse.objects import trees
from lakefuse.progress import Progress
from lakefuse.proof.ancestry import Ancestry
from lakefuse.proof.statement import Absence
from lakefuse.provenance.queries.answers import Reason
from lakefuse.provenance.queries.query_context import FileVersion, QueryContext
from lakefuse.storage.base import Storage

_CACHE_BYTES = 256 << 20


class CheckedInput(msgspec.Struct, frozen=True):
    repo: str
    path: str
    absent: Absence | None


class InputEvidence(msgspec.Struct, frozen=True):
    inputs: tuple[CheckedInput, ...] = ()
    gaps: tuple[Reason, ...] = ()
    hidden: int = 0
    damage: str | None = None


def examine_inputs(
    storage: Storage, name: str, ref: str, path: bytes, progress: Progress,
    may_read: Callable[[FileVersion, str], bool] = lambda version, ref: True,
) -> InputEvidence:  # fmt: skip
    """For what is committed at the ref. It trusts nothing that this machine remembers."""
    with temporary_store(storage, _CACHE_BYTES) as store:
        repo, context = store.repo(name), QueryContext(store, may_read)
        commit = refs.resolve(repo, ref)
        if (top := trees.find(repo.objects, commit.root, path)) is None:
            raise NotFound(
                f"{show_path(path)} is not committed at {ref}, so its inputs are not known",
                hint="name it through a ref that has it",
            )
        try:
            ancestry = Ancestry(context, repo.id, commit.id, walk(repo.objects, top, path))
        except (Corrupt, NotFound) as error:
            return InputEvidence(damage=f"the record of its inputs is damaged: {error.message}")
        checked = []
        for version in ancestry.inputs:
            where = context.name(version.repo), path_to_json(version.path)
            try:
                checked.append(CheckedInput(*where, ancestry.read_input(version, progress)[1]))
            except Corrupt as error:
                return InputEvidence(damage=f"the input {'/'.join(where)} is damaged: {error.message}")
        return InputEvidence(tuple(checked), ancestry.gaps, ancestry.hidden)
