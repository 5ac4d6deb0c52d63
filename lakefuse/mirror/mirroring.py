"""Copying a lake that is in use. A repo gets its name in the copy only once all of it is there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager

import msgspec

from lakefuse.errors import Corrupt, InvalidValue, UnsupportedFormat
from lakefuse.history import events
from lakefuse.history.following import LAKE, post_notices
from lakefuse.history.store import FORMAT_KEY, Store, any_key, read_format, temporary_store
from lakefuse.mirror.journals import RepoListCopy
from lakefuse.mirror.repos import MirroredRepo, RepoCopy
from lakefuse.names import show_text
from lakefuse.progress import Progress
from lakefuse.storage.base import Storage
from lakefuse.storage.probe import require_conditional_writes
from lakefuse.units import counted, format_size

_AT_ONCE = 12
_CACHE_SIZE = 256 << 20


class Mirrored(msgspec.Struct):
    ok: bool
    bytes_copied: int
    repos: list[MirroredRepo]
    warnings: list[str]

    def plain(self) -> str:
        lines = []
        for one in self.repos:
            name = f"{one.repo} (deleted)" if one.deleted else one.repo
            done = {
                f"copied {format_size(one.bytes_copied)}": one.bytes_copied,
                f"added {counted(one.journal_entries, 'journal entry')}": one.journal_entries,
                "added shared changes": one.shared_batches,
                f"removed {counted(one.packs_removed, 'pack')}": one.packs_removed,
            }
            if any(done.values()) or not (one.problems or one.deleted):
                lines.append(f"{name}: {', '.join(text for text in done if done[text]) or 'up to date'}")
            lines += [f"{name}: {problem}" for problem in one.problems]
        if not self.ok:
            lines.append("hint: on the source, run `lakefuse fsck --repair --from MIRROR`, then mirror again")
        warnings = [f"warning: {text}" for text in self.warnings]
        return "\n".join(map(show_text, [*(lines or ["there are no repos to copy"]), *warnings]))


def opened(storage: Storage) -> AbstractContextManager[Store]:
    return temporary_store(storage, _CACHE_SIZE)


def mirror(source: Storage, destination: Storage, names: Sequence[str], progress: Progress) -> Mirrored:
    """Copy the repos of these names, or all of them."""
    with ExitStack() as stack:
        store = stack.enter_context(opened(source))
        pool = ThreadPoolExecutor(_AT_ONCE, "mirror")
        stack.callback(pool.shutdown, cancel_futures=True)
        store.requirements.check("collect")
        is_new = _is_empty(store, destination)
        listed = RepoListCopy(destination, pool)
        store.journal.require_no_gap()
        listed.require_part_of(store.journal.entries)
        named, deleted = listed.repos(events.RepoCreated), listed.repos(events.RepoDeleted)
        chosen = _chosen(store, names, named)
        done = [MirroredRepo(store.ids[one], one, one in store.deleted) for one in chosen]
        copies = _planned(store, destination, pool, done, progress)
        require_conditional_writes(destination)
        if is_new and not destination.create(FORMAT_KEY, source.get(FORMAT_KEY)):
            _is_empty(store, destination)
        copied, total = 0, sum(one.bytes_to_copy for one in copies)

        def on_copied(size: int) -> None:
            nonlocal copied
            copied += size
            progress("copying bytes", copied, max(copied, total))

        whole, entries, emptied = named.intersection(chosen), store.journal.stored, []
        for copy in copies:
            with _noting(copy.done):
                copy.copy_packs(on_copied)
                if copy.may_drop_content:
                    store.refresh()
                    if (copy.repo.id in store.deleted) != copy.done.deleted:
                        return mirror(source, destination, names, progress)
                # gc takes even the heads of a deleted repo, so the copy must say first that it is deleted.
                if copy.may_drop_content and copy.done.deleted and copy.repo.id not in deleted:
                    copy.start()
                    emptied.append(copy)
                else:
                    copy.finish(copy.repo.id in named)
                whole.add(copy.repo.id)
        listed.extend(entries, whole)
        for copy in emptied:
            with _noting(copy.done):
                copy.finish(is_named=False)
        if moved := [one.repo_id for one in done if one.journal_entries or one.shared_batches]:
            post_notices(destination, [*moved, LAKE])
    done.sort(key=lambda one: one.repo)
    # Deleting a repo is a way to be rid of its damage, so that fails no run.
    ok = not any(one.problems for one in done if not one.deleted)
    return Mirrored(ok, copied, done, list(destination.warnings()))


def _is_empty(store: Store, destination: Storage) -> bool:
    """Refuses anything but an empty store, or a copy of this lake."""
    if destination.get_if_present(FORMAT_KEY) is not None:
        if read_format(destination).lake != store.id:
            raise InvalidValue(f"{destination.url} holds another lake", hint="mirror to an empty store")
        return False
    if key := any_key(destination):
        raise InvalidValue(
            f"{destination.url} is neither empty nor a mirror: it holds {key!r}",
            hint="use an empty directory or prefix",
        )
    return True


def _chosen(store: Store, names: Sequence[str], named: set[str]) -> list[str]:
    """Deleted repos count too, since provenance may name their files."""
    for name in set(names) - set(store.ids.values()):
        store.repo_id(name)
    # Recording the deletion of an earlier repo of the same name would take that name from the later.
    taken = {store.ids[one]: at for at, one in enumerate(store.ids) if one in named}
    return [
        one
        for at, (one, name) in enumerate(store.ids.items())
        if (not names or name in names) and (one in named or at > taken.get(name, -1))
    ]


def _planned(
    store: Store, destination: Storage, pool: Executor, repos: list[MirroredRepo], progress: Progress
) -> list[RepoCopy]:
    """In the order of copying. Inputs are read last and copied first, so that provenance finds them."""

    def load(done: MirroredRepo) -> RepoCopy | None:
        with _noting(done):
            return RepoCopy(store.unopened(done.repo_id, done.repo), destination, pool, done)
        return None

    with ThreadPoolExecutor(8, "load") as loading:
        loaded = {copy.repo.id: copy for copy in loading.map(load, repos) if copy}

    def inputs(repo_id: str) -> set[str]:
        commits = loaded[repo_id].repo.state.order
        return {source for commit in commits for source, _ in commit.commit.inputs} & loaded.keys()

    planned: list[RepoCopy] = []
    for number, repo_id in enumerate(reversed(list(_inputs_first(loaded, inputs, set()))), 1):
        progress("comparing repos", number, len(loaded))
        with _noting(loaded[repo_id].done):
            loaded[repo_id].plan()
            planned.append(loaded[repo_id])
    return planned[::-1]


def _inputs_first(repos: Iterable[str], inputs: Callable[[str], set[str]], seen: set[str]) -> Iterator[str]:
    for repo_id in repos:
        if repo_id not in seen:
            seen.add(repo_id)
            yield from _inputs_first(inputs(repo_id), inputs, seen)
            yield repo_id


@contextmanager
def _noting(done: MirroredRepo) -> Iterator[None]:
    """One damaged repo must not leave the others without a backup."""
    try:
        yield
    except (Corrupt, UnsupportedFormat) as error:
        done.problems.append(f"not mirrored: {error.message}")
