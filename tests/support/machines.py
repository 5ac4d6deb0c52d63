"""A machine that runs in this process, so that a test can order its steps exactly."""

import os
import stat

from lakefuse.caller import Caller
from lakefuse.history import refs
from lakefuse.history.events import Access
from lakefuse.history.publish import NewCommit, publish
from lakefuse.lake import branches
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import with_writer
from lakefuse.lake.options import Options
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import Entry, tree_of
from lakefuse.operations.call import Call
from lakefuse.operations.table import table


class Machine:
    def __init__(self, url, directory):
        self.lake = Lake(Options(url, state=directory))
        self.store = self.lake.store
        self.storage = self.store.storage
        self.caller = Caller.current()
        self.progress = lambda step, done, total: None

    def repo(self, name="hr"):
        self.store.refresh()
        if name not in self.store.names:
            self.store.create_repo(name, "test@here", Access(0o755, 0, 0))
        repo = self.store.repo(name)
        repo.refresh()
        return repo

    def run(self, operation, repo="hr", ref="", path=b"", **arguments):
        found = table()[operation]
        return found.run(
            Call(self.lake, self.caller, repo, ref, path, progress=self.progress), found.parse(arguments)
        )

    def gc(self, repo="hr", **arguments):
        return self.run("gc", repo, **{"grace": "0", **arguments})

    def fsck(self, repo="hr", read_data=True):
        return self.run("fsck", repo, read_data=read_data)

    def branch(self, name, at="main", repo="hr", **options):
        repo = self.repo(repo)
        branches.create_ref(self.lake, repo, self.caller, name, refs.resolve(repo, at), 0o755, **options)

    def delete(self, name, repo="hr", is_tag=False):
        branches.delete_ref(self.lake, self.repo(repo), self.caller, name, is_tag=is_tag, force=True)

    def commit(self, branch, files, repo="hr", before_landing=lambda: None, inputs=()):
        """`files` maps names to bytes, None, or a function from the writer to an entry. Returns the id."""
        if branch not in self.repo(repo).state.refs:
            self.branch(branch, repo=repo)
        repo = self.repo(repo)

        def entry(writer, name, value):
            if isinstance(value, bytes):
                return Entry(name, stat.S_IFREG | 0o644, write_bytes(writer, value))
            return value and value(writer)

        def write(writer):
            head = repo.branch(branch).head
            edits = {os.fsencode(name): entry(writer, os.fsencode(name), one) for name, one in files.items()}
            root = Entry(b"", head.root.mode, trees.update(writer, tree_of(head.root), edits))
            writer.flush()
            before_landing()
            new = NewCommit("commit", root, (head,), "t", "t@here", "Change", inputs=inputs)
            return publish(repo, branch, new, writer)

        return with_writer(repo, write).hex

    def abandon(self, files, repo="hr"):
        """Commit on a branch, and delete that."""
        commit = self.commit("abandoned", files, repo)
        self.delete("abandoned", repo)
        return commit
