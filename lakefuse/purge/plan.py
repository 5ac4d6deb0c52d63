"""Finding all that a purge is about, in every repo of the lake. It changes nothing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from lakefuse.errors import ContentCollected, Corrupt, UnsupportedFormat
from lakefuse.history.repo import Repo
from lakefuse.names import is_within
from lakefuse.objects.model import EMPTY_CONTENT, Content, Entry, Reader
from lakefuse.progress import Progress
from lakefuse.provenance.queries.query_context import QueryContext
from lakefuse.provenance.records.model import Input
from lakefuse.provenance.records.reading import Records
from lakefuse.purge.derived import Derived
from lakefuse.purge.imported import ImportedCopies
from lakefuse.purge.matches import Matches, chunks_in, chunks_of
from lakefuse.purge.survey import FoundFile, Survey


class OwnFile(NamedTuple):
    """One that is staged on this machine alone."""

    found: FoundFile
    branch: str
    lists: Callable[[], Reader]
    """Gives a reader that has its chunk lists."""
    below: object
    """The stored content that its staged bytes rest on, if they do."""


def bytes_of(files: Iterable[FoundFile]) -> set[Content]:
    return {data for file in files if isinstance(data := file.entry.data, Content) and data.size}


def _upload(repo: Repo, path: bytes = b"") -> FoundFile:
    """It has no content of its own, since an innocent file may equal one of its parts."""
    return FoundFile(repo, path, Entry(b"", 0, EMPTY_CONTENT))


class PurgePlan:
    def __init__(
        self, subject: Repo, path: bytes, others: Sequence[Repo], own: Sequence[OwnFile],
        unused: Callable[[Repo], Iterable[FoundFile]], context: QueryContext, progress: Progress, *,
        with_derived: bool,
    ) -> None:  # fmt: skip
        """`unused` gives the files that a repo has stored, but that no commit has or ever will."""
        self.subject, self.path, self.with_derived = subject, path, with_derived
        self.surveys = {subject.id: (asked := Survey(subject, progress, path))}
        self.surveys |= {repo.id: Survey(repo, progress) for repo in others}
        self.unreadable: dict[str, str] = {}
        """The problem with each repo that could not be searched, by id."""
        self.matches: dict[str, Matches] = {}
        self._own = own
        self._unused: list[FoundFile] = []
        for survey in list(self.surveys.values()):
            with self._tolerating(survey):
                survey.refresh()
                context.read_also(survey.repo.id, survey.reader)
                self._unused += unused(survey.repo)
        uploads = [one for one in asked.transactions if one.is_purged]
        self.versions = [
            *asked.files(path),
            *filter(self.is_asked_for, [*(one.found for one in own), *self._unused]),
            *(_upload(subject, one.upload) for one in uploads),
        ]
        self.contents = bytes_of(self.versions)
        """The bytes that are to go."""
        self.imported = ImportedCopies(subject, self.contents)
        derived = self._considered(context.records)
        self.chunks = self._chunks(self.versions)
        self._take(self.imported.found(self.chunks))
        originals = frozenset(self.contents)
        derived.follow(self.contents)
        while with_derived and (
            made := [one for one in derived.files if one.entry.data not in self.contents]
        ):
            self._take(made)
            if self.imported.has_seen_imports:
                self._take(self._imported_copies(made))
                derived.follow(self.contents)
        self.derived = [one for one in derived.files if one.entry.data not in originals]
        self.by_scripts = [one for one in derived.by_scripts if one.entry.data not in originals]
        self.beside = [one for one in derived.beside if one.entry.data not in originals]
        self.chunks.update(*(chunks_in(asked, one) for one in uploads))
        for survey in list(self.surveys.values()):
            with self._tolerating(survey):
                self.matches[survey.repo.id] = Matches(survey, self.contents, self.chunks)
                self.matches[survey.repo.id].look()
        self.own = [
            one for one in own if self.is_asked_for(one.found) or one.found.entry.data in self.contents
        ]
        taken = {id(one) for one in self.own}
        self.resting = [one for one in own if one.below in self.contents and id(one) not in taken]
        """Staged here under another name, as changes to those bytes."""
        self.found = self._found()
        """Every file that has those bytes."""

    def _found(self) -> list[FoundFile]:
        files = [
            *(file for file in (*self.versions, *self._unused) if file.entry.data in self.contents),
            *(file for matches in self.matches.values() for file in matches.copies),
            *(one.found for one in self.own),
        ]
        named = {(file.repo, file.entry.data) for file in files if file.path}
        found = [file for file in files if file.path or (file.repo, file.entry.data) not in named]
        left = {self.surveys[one].repo for one, matches in self.matches.items() if matches.has_leftovers}
        return [*found, *map(_upload, left - {self.subject, *(file.repo for file in found)})]

    def look_again(self) -> list[Repo]:
        """Catch up with every repo. Returns those that a copy has reached since the last look."""
        known = {(file.version, file.commit) for file in self.found}
        for survey in list(self.surveys.values()):
            with self._tolerating(survey):
                survey.refresh()
                self.matches[survey.repo.id].look()
        self.found = self._found()
        return list(dict.fromkeys(one.repo for one in self.found if (one.version, one.commit) not in known))

    def is_asked_for(self, file: FoundFile) -> bool:
        return file.repo.id == self.subject.id and is_within(file.path, self.path)

    @contextmanager
    def _tolerating(self, survey: Survey) -> Iterator[None]:
        """Damage to some other repo must not keep a file from being erased where it can be."""
        try:
            yield
        except (Corrupt, UnsupportedFormat) as error:
            if survey.repo is self.subject:
                raise
            self.unreadable[survey.repo.id] = error.message
            del self.surveys[survey.repo.id]
            self.matches.pop(survey.repo.id, None)

    def _considered(self, records: Callable[[str], Records]) -> Derived:
        def was_asked_for(read: Input) -> bool:
            has_bytes = read.content is None or read.content.size > 0
            return has_bytes and read.repo == self.subject.id and is_within(read.path, self.path)

        derived = Derived(records, was_asked_for)
        self._show_all(lambda files: derived.consider(self.imported.noting(files)))
        return derived

    def _imported_copies(self, originals: list[FoundFile]) -> list[FoundFile]:
        imported = ImportedCopies(self.subject, bytes_of(originals))
        self._show_all(lambda files: deque(imported.noting(files), 0))
        return imported.found(self.chunks)

    def _show_all(self, look: Callable[[Iterable[FoundFile]], object]) -> None:
        for survey in list(self.surveys.values()):
            with self._tolerating(survey):
                look(survey.files())
        look([*(one.found for one in self._own), *self._unused])

    def _take(self, files: list[FoundFile]) -> None:
        self.contents |= bytes_of(files)
        self.chunks |= self._chunks(files)

    def _chunks(self, files: list[FoundFile]) -> set[bytes]:
        own = {id(one.found): one.lists for one in self._own}
        chunks, seen = set[bytes](), set[bytes]()
        for file in files:
            if not isinstance(content := file.entry.data, Content):
                continue
            if lists := own.get(id(file)):
                with suppress(Corrupt, ContentCollected):  # It may rest on content that has gone.
                    chunks.update(chunks_of(lists(), content, set()))
            elif survey := self.surveys.get(file.repo.id):
                chunks.update(chunks_of(survey.reader, content, seen))
        return chunks
