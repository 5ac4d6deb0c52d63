"""What a purge found and did, as its caller may see it."""

import os
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from blake3 import blake3

from lakefuse.errors import LakeError
from lakefuse.lake.table_merge import logged_table_around
from lakefuse.names import is_within, path_to_json, show_path, show_text
from lakefuse.objects import trees
from lakefuse.objects.model import Content
from lakefuse.operations.call import Call
from lakefuse.purge.matches import chunks_in
from lakefuse.purge.plan import PurgePlan
from lakefuse.purge.purging import RepoPurge
from lakefuse.purge.survey import FoundFile
from lakefuse.units import counted, format_size


class PurgedFile(msgspec.Struct, frozen=True):
    repo: str
    path: str | None
    """None if the caller may not see it, or it is not known."""
    commit: str | None
    """The one that brought this version. None if it was only staged."""

    def line(self) -> str:
        when = f"at {self.commit[:8]}" if self.commit else "staged"
        return f"{self.repo}/{self.path} ({when})" if self.path else self.repo


class Remaining(PurgedFile, frozen=True):
    reason: str

    def line(self) -> str:
        return f"{super().line()}: {self.reason}"


class Purged(msgspec.Struct):
    ok: bool
    dry_run: bool
    purged: list[PurgedFile]
    copies: list[PurgedFile]
    derived: list[PurgedFile]
    derived_purged: bool
    maybe_derived: list[PurgedFile]
    """Only another step of the job that wrote these read the bytes. They are never purged."""
    remaining: list[Remaining]
    bytes_erased: int
    warnings: list[str]
    plan: str

    def plain(self) -> str:
        done, outcome = "purged", f"erased {format_size(self.bytes_erased)} from the store"
        if self.dry_run:
            done = "would purge"
        elif not (self.bytes_erased or self.remaining):
            done, outcome = "found", "nothing was left to erase from the store: all of these are purged"
        groups: list[tuple[str, str, Sequence[PurgedFile]]] = [
            (done, "", self.purged),
            (done, " with the same bytes", self.copies),
            (done, " made from those", self.derived if self.derived_purged else []),
            (
                "leaving",
                " made from those (--derived purges them)",
                [] if self.derived_purged else self.derived,
            ),
            ("leaving", " from other steps of the jobs that read those", self.maybe_derived),
        ]
        lines = []
        for verb, rest, files in groups:
            lines += [f"{verb} {counted(len(files), 'file version')}{rest}:"] if files else []
            lines += [f"  {file.line()}" for file in files]
        lines += ["some of the bytes remain:"] if self.remaining else []
        lines += [f"  {one.line()}" for one in self.remaining]
        lines += [] if self.dry_run else [outcome]
        return "\n".join(map(show_text, [*lines, *(f"warning: {text}" for text in self.warnings)]))


def digest_of(plan: PurgePlan) -> str:
    return blake3(b"".join(sorted(content.id for content in plan.contents))).hexdigest(16)


def answer(call: Call, plan: PurgePlan, purges: list[RepoPurge], *, dry_run: bool) -> Purged:
    names = _Names(call)
    derived = {file.version for file in plan.derived}
    copies = [one for one in plan.found if not plan.is_asked_for(one) and one.version not in derived]
    spared = [one for one in plan.found if not names.is_administered(one)]
    damaged = [(one.repo, pack.hex()) for one in purges for pack in one.stored.damaged]
    remaining = [
        *names.remaining(spared, "you do not administer this repo"),
        *_shared_chunks(plan, names),
        *(
            Remaining(names.repo(repo_id), None, None, f"it could not be searched: {problem}")
            for repo_id, problem in plan.unreadable.items()
        ),
        *(
            Remaining(names.repo(repo.id), None, None, f"the damaged or lost pack {pack} may hold some")
            for repo, pack in damaged
        ),
    ]
    sources = {data.source.url for data in plan.contents if data.source}
    warnings = [f"the imported source {show_path(url)} is left as it is" for url in sorted(sources)]
    unread = sorted(show_path(data.source.url) for data in plan.imported.unread if data.source)
    warnings += [f"{url} cannot be read, so its copies cannot be recognised" for url in unread]
    if plan.subject.storage.keeps_deleted:
        warnings.append("the bucket keeps old versions of objects: the bytes stay there until those expire")
    asked = plan.surveys[plan.subject.id]
    if any(
        one.is_past_upload and plan.chunks.isdisjoint(chunks_in(asked, one)) for one in asked.transactions
    ):
        warnings.append(
            f"{names.repo(plan.subject.id)} has parts of past multipart uploads, whose paths are not kept: "
            "if an upload to this path was aborted, its bytes stay until `lakefuse gc` frees them"
        )
    warnings += [
        f"{one.found.repo.name}/@{one.branch}/{show_path(one.found.path)} is a staged edit of purged bytes: "
        "it stays staged, but only what was written to it can be read"
        for one in plan.resting
        if names.is_administered(one.found)
    ]
    warnings += _broken_tables(plan, names)
    warnings += [
        f"{one.line()} counts as made from those because the script that wrote it had run a command "
        "that read them: it may hold none of their data"
        for one in names.listed(filter(names.is_administered, plan.by_scripts))
    ]
    return Purged(
        True, dry_run, names.listed(plan.versions), names.listed(filter(names.is_administered, copies)),
        names.listed(one for one in plan.derived if not plan.with_derived or names.is_administered(one)),
        plan.with_derived, names.listed(plan.beside), list(dict.fromkeys(remaining)),
        sum(one.erasure.bytes_erased for one in purges), warnings, digest_of(plan),
    )  # fmt: skip


def _broken_tables(plan: PurgePlan, names: "_Names") -> Iterator[str]:
    """Those that lose a part, while their log stays."""
    one_in_each = {
        (one.repo, os.path.dirname(one.path)): (one.path, one.commit.root)
        for one in plan.found
        if one.commit and names.is_administered(one)
    }
    tables = {
        f"{names.repo(repo.id)}/{show_path(table)}"
        for (repo, _), (path, root) in one_in_each.items()
        if (table := logged_table_around(repo.objects, [root], path)) is not None
        and not (repo.id == plan.subject.id and is_within(table, plan.path))
    }
    for name in sorted(tables):
        yield (
            f"{name} is a table with a log, which may hold some of the values: "
            "each version of it that lists a purged file becomes unreadable"
        )


def _shared_chunks(plan: PurgePlan, names: "_Names") -> Iterator[Remaining]:
    for matches in plan.matches.values():
        for file in matches.needing.values():
            named, what = names.of(file), "this file" if file.path else "a file that is staged on a mount"
            what = "an unfinished multipart upload to this path" if file.is_part else what
            yield Remaining(named.repo, named.path, named.commit, f"{what} needs a chunk of them")


class _Names:
    def __init__(self, call: Call) -> None:
        self._call = call

    def is_administered(self, file: FoundFile) -> bool:
        return self._call.lake.guard.is_admin(file.repo, self._call.caller)

    def repo(self, repo_id: str) -> str:
        store = self._call.lake.store
        return store.ids[repo_id] + (f"~{repo_id[:8]}" if repo_id in store.deleted else "")

    def of(self, file: FoundFile) -> PurgedFile:
        if not file.path or not (self.is_administered(file) or self._may_read(file)):
            return PurgedFile(self.repo(file.repo.id), None, None)
        return PurgedFile(
            self.repo(file.repo.id), path_to_json(file.path), file.commit.hex if file.commit else None
        )

    def _may_read(self, file: FoundFile) -> bool:
        if file.commit is None:
            return False
        try:
            call = Call(
                self._call.lake, self._call.caller, self.repo(file.repo.id), file.commit.hex, file.path
            )
            call.require_sight(of_content=True)
        except LakeError:
            return False
        return True

    def listed(self, files: Iterable[FoundFile]) -> list[PurgedFile]:
        """Each version once, at the commit that wrote it, or else as staged."""
        every = list(files)
        committed = {file.version for file in every if file.commit}
        written = (one for one in every if (_is_written(one) if one.commit else one.version not in committed))
        by_version = {(file.version, file.commit): self.of(file) for file in written}
        return list(by_version.values())

    def remaining(self, files: Iterable[FoundFile], reason: str) -> Iterator[Remaining]:
        return (Remaining(one.repo, one.path, one.commit, reason) for one in self.listed(files))


def _is_written(file: FoundFile) -> bool:
    """False where a merge only brought it along, or only its attributes changed."""
    assert file.commit is not None
    others = (trees.find(file.repo.objects, one.root, file.path) for one in file.commit.parents[1:])
    before = [one.data for one in (file.replaced, *others) if one and isinstance(one.data, Content | bytes)]
    return file.entry.data not in before
