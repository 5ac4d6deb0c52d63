"""Taking purged files out of a repo's branches, shared changes and transactions."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import UnknownRef
from lakefuse.history import events
from lakefuse.history.diff import walk
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.purges import PURGE
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Writer, tree_of
from lakefuse.objects.writer import PacksCollected
from lakefuse.purge.matches import chunks_in
from lakefuse.purge.survey import StoredTransaction, Survey
from lakefuse.sharing.draft import TreeDraft


class FileRemover:
    """Neither protection nor checks apply. `paths` are all those at which one of `contents` has been."""

    def __init__(
        self, survey: Survey, caller: Caller, reason: str, contents: set[Content], paths: set[bytes]
    ) -> None:
        self._survey = survey
        self._repo = survey.repo
        self._caller = caller
        self._reason = reason
        self._contents = contents
        self._paths = paths
        self._asked = survey.asked
        self._clean: set[tuple[bytes, int]] = set()
        """Trees with nothing to remove, each with the number of paths that were known then."""

    def _unwanted(self, root: Entry) -> list[bytes]:
        objects, key = self._repo.objects, (tree_of(root).id, len(self._paths))
        if key in self._clean:
            return []
        found = ((path, trees.find(objects, root, path)) for path in sorted(self._paths))
        unwanted = [path for path, entry in found if entry and entry.data in self._contents]
        if top := self._asked and trees.find(objects, root, self._asked):
            # A version that has been written since the purge began stays, and so must its directory.
            below = (entry.data for _, entry in walk(objects, top))
            if all(data in self._contents for data in below if isinstance(data, Content) and data.size):
                unwanted.append(self._asked)
        if not unwanted:
            self._clean.add(key)
        return unwanted

    def _without(self, writer: Writer, root: Entry) -> Entry:
        draft = TreeDraft(writer, root, root)
        for path in dict.fromkeys(self._unwanted(root)):
            draft.remove(path)
        return draft.root

    def _discarded(self, writer: Writer, shared: Entry, committed: Entry) -> Entry:
        """A shared copy may have replaced an innocent file, which the next commit must not delete."""
        draft = TreeDraft(writer, shared, committed)
        for path in self._unwanted(shared):
            draft.reset(path)
        return draft.root

    def is_complete(self) -> bool:
        """By the journal as it has been read."""
        state = self._repo.state
        heads = (ref.head.root for ref in state.refs.values() if not ref.is_tag)
        shared = (summary.root for summary in state.summaries.values() if summary.root)
        return not any(map(self._unwanted, (*heads, *shared)))

    def clear_branches(self, catch_up: Callable[[], None]) -> bool:
        """False if there was nothing to remove. `catch_up` brings `paths` up to date."""
        branches = [name for name, ref in self._repo.state.refs.items() if not ref.is_tag]
        has_changed = False
        for branch in branches:
            while True:
                with suppress(PacksCollected):
                    try:
                        outcome = self._clear(branch, catch_up)
                    except UnknownRef:
                        break
                    if outcome is not None:
                        has_changed |= outcome
                        break
                self._survey.log(branch).refresh()
        return has_changed

    def _clear(self, branch: str, catch_up: Callable[[], None]) -> bool | None:
        """None if the branch moved first."""
        repo, caller, log = self._repo, self._caller, self._survey.log(branch)
        view = log.view()
        catch_up()
        summary = view.summary
        roots = view.head.root, view.root, summary.root if summary else None
        if not any(self._unwanted(root) for root in roots if root):
            return False
        with repo.writer() as writer:
            view.store(writer)
            root = self._without(writer, view.head.root)
            shared = root if view.root == view.head.root else self._discarded(writer, view.root, root)
            summary = summary and log.summary_of(view, writer, None if shared == root else shared)
            if summary and root == view.head.root:
                return log.record(caller.committer, view, writer, summary) or None

            def confirm(commit_id: bytes) -> list[events.Event] | None:
                if not log.is_as_in(view):
                    return None
                return [replace(summary, base=commit_id).as_event()] if summary else []

            message = f"Purge: {self._reason}"
            new = NewCommit(PURGE, root, (view.head,), caller.login, caller.committer, message)
            return True if publish(repo, branch, new, writer, confirm) else None

    def end_transactions(self, chunks: set[bytes]) -> bool:
        """A transaction is all or nothing, so one that holds a purged file goes as a whole."""
        records = [one.record for one in self._holders(chunks) if one.is_open]
        # Only its record tells a second run which path an upload was for, so that goes last.
        for upload in (one for one in self._survey.transactions if one.is_purged):
            self._repo.storage.create(upload.record.removesuffix("open") + "end", b"")
        for key in records:
            self._repo.storage.delete(key)
        return bool(records)

    def delete_parts(self, chunks: set[bytes]) -> None:
        for ended in [one for one in self._holders(chunks) if not one.is_open]:
            for key in sorted(ended.keys, reverse=True):  # The parts, the record, and the mark of its end.
                self._repo.storage.delete(key)

    def _holders(self, chunks: set[bytes]) -> Iterator[StoredTransaction]:
        for transaction in self._survey.transactions:
            riding = (one.id for part in transaction.parts for one in part.payload.objects)
            left = () if transaction.is_open else chunks_in(self._survey, transaction)
            files = (file.entry.data for file in self._survey.files_of(transaction))
            if (
                transaction.is_purged
                or not chunks.isdisjoint([*riding, *left])
                or not self._contents.isdisjoint(files)
            ):
                yield transaction
