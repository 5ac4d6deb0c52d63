"""Some committed files, every file that they were made from, and the bytes of both."""

import hashlib
from collections.abc import Iterable

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, ContentCollected, ContentPurged, Corrupt, SourceChanged
from lakefuse.objects.chunks import pieces
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry
from lakefuse.objects.packs import Kind
from lakefuse.progress import Progress
from lakefuse.proof.statement import Absence
from lakefuse.provenance.queries.query_context import FileVersion, QueryContext
from lakefuse.provenance.queries.upstream import Upstream
from lakefuse.provenance.records.model import Gap
from lakefuse.provenance.records.outside import OutsideChanges
from lakefuse.provenance.staleness.rules import Staleness


class Ancestry:
    def __init__(
        self, context: QueryContext, repo_id: str, commit: bytes, entries: Iterable[tuple[bytes, Entry]]
    ) -> None:
        self._context = context
        self._digests: dict[tuple[str, Content], str] = {}
        self._bytes = 0
        origins = {
            FileVersion(repo_id, commit, path, entry.data): entry.origin
            for path, entry in entries
            if isinstance(entry.data, Content)
        }
        self.results = list(origins)
        # Whether a file is out of date is no part of its past, so no branch is given.
        staleness = Staleness(context, lambda *_: None, OutsideChanges(Caller.current()))
        upstream = Upstream(staleness, recursive=True)
        upstream.follow((one, context.made(repo_id, origin), None) for one, origin in origins.items())
        self.steps = upstream.walked
        self.inputs = list(dict.fromkeys(one for step in self.steps for one in step.inputs))
        answer = upstream.answer("file", FileVersion(repo_id, commit, b"", None), with_steps=False)
        self.hidden = answer.hidden
        self.gaps = tuple(one for one in answer.reasons if one.code not in (Gap.COLLECTED, Gap.UNCOMMITTED))
        """Besides those that `read_input` gives for each file."""

    def sha256(self, version: FileVersion, progress: Progress) -> str:
        """Reading checks each chunk against its id."""
        assert version.content is not None
        key = version.repo, version.content
        if key not in self._digests:
            repo, running = self._context.repo(version.repo), hashlib.sha256()
            if repo.state.packs.removed and version.content.source is None:
                for piece in pieces(repo.objects, version.content):
                    repo.objects.locator.find(piece.id, Kind.DATA)  # The cache may outlast the store's copy.
            for block in FileReader(repo.objects, version.content):
                running.update(block)
                self._bytes += len(block)
                progress("hashing bytes", self._bytes, None)
            self._digests[key] = running.hexdigest()
        return self._digests[key]

    def read_input(self, version: FileVersion, progress: Progress) -> tuple[str | None, Absence | None]:
        """Its SHA-256, or else why its bytes are not to be had. Damage raises `Corrupt`."""
        if version.commit is None or version.content is None:
            return None, "uncommitted"
        try:
            if version.commit not in self._context.repo(version.repo).state.commits:
                raise Corrupt(f"the commit {version.commit.hex()[:12]} is no longer in its repo")
            return self.sha256(version, progress), None
        except ContentPurged:
            return None, "purged"
        except (AccessDenied, SourceChanged):
            return None, "imported"
        except (ContentCollected, Corrupt) as error:
            if self._context.is_deleted(version.repo):
                return None, "deleted"
            if isinstance(error, Corrupt):
                raise
            return None, "collected"
