import stat
from pathlib import Path

import pytest

from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import Entry
from lakefuse.provenance.records.declared import write_run
from lakefuse.provenance.records.model import Input, Run


@pytest.fixture
def derive():
    """Commit the file f, with a record that it was made from the f of another repo's commit."""

    def derive(machine, repo, branch, data, source_repo, commit):
        source = machine.repo(source_repo)
        read = trees.find(source.objects, source.state.commits[bytes.fromhex(commit)].root, b"f")
        named = Input(source.id, bytes.fromhex(commit), b"f", read.data, read.origin)

        def entry(writer):
            origin = write_run(writer.put_meta, Run(b"run"), [named])
            return Entry(b"f", stat.S_IFREG | 0o644, write_bytes(writer, data), origin=origin)

        return machine.commit(branch, {"f": entry}, repo, inputs=((source.id, named.commit),))

    return derive


@pytest.fixture
def on_disk():
    """The keys of a mount's local store whose files hold the start of these bytes."""
    return lambda mount, data: [
        path for path in Path(mount.store).glob("repos/*/packs/*") if data[:64] in path.read_bytes()
    ]
