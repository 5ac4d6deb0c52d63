import hashlib
import json

import msgspec
import rfc8785

from lakefuse.lineage.canonical import canonical, prefix_hashes
from lakefuse.lineage.model import Activity, FamilyTree, Version
from tests.support.programs import shared_data
from tests.support.samples.families import line


def test_the_library_passes_the_vectors_of_rfc_8785():
    folder = shared_data("rfc8785")
    inputs = sorted((folder / "input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        assert rfc8785.dumps(json.loads(path.read_bytes())) == (folder / "output" / path.name).read_bytes()


def test_format_1_never_changes():
    gone = Version("A.2", "c2", ("A.1",), "main", "zoë", "z@h", "T", Activity.DELETED, 'a "b"\n€\x00ff', None)
    expected = (
        '{"format":1,"path":"d/é.csv","repo":"hr","repo_id":"r1","versions":[{"activity":"Dataset Deleted",'
        '"author":"zoë","branch":"main","commit":"c2","committer":"z@h","content_id":null,"label":"A.2",'
        '"message":"a \\"b\\"\\n€\\u0000ff","parents":["A.1"],"time":"T"}]}'
    )
    assert canonical(FamilyTree("hr", "r1", "d/é.csv", (gone,))) == expected.encode()


def test_each_prefix_hash_is_that_of_the_tree_as_it_once_was():
    tree = FamilyTree("hr", "r1", 'odd"]}', tuple(line(4)))
    expected = []
    for length in range(5):
        earlier = msgspec.structs.replace(tree, versions=tree.versions[:length])
        expected.append(
            hashlib.sha256(rfc8785.dumps({"format": 1, **msgspec.to_builtins(earlier)})).hexdigest()
        )
    assert prefix_hashes(tree) == expected
