import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakefuse.errors import Corrupt, UnsupportedFormat
from lakefuse.objects.model import Content
from lakefuse.provenance.records.declared import write_run
from lakefuse.provenance.records.model import Input, Run, Span, encode
from lakefuse.provenance.records.reading import Coverage, NamedContent, Records, named_content


class Meta(dict):
    def put(self, data):
        self[hashlib.sha256(data).digest()] = data
        return hashlib.sha256(data).digest()


def inputs(count):
    return [Input("a" * 32, b"c" * 32, b"%d.csv" % n, Content(n.to_bytes(32), n)) for n in range(count)]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))))
@pytest.mark.slow
def test_coverage_gives_each_position_once(stretches):
    coverage, seen = Coverage(), set()
    for start, length in stretches:
        fresh = coverage.unvisited("scope", Span(0, start, start + length))
        wanted = set(range(start, start + length)) - seen
        assert [at for span in fresh for at in range(span.start, span.stop)] == sorted(wanted)
        seen |= wanted


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 512), (511, 513), (512, 1024), (700, 1300)])
def test_a_span_reads_across_blocks(start, stop):
    meta, read = Meta(), inputs(1300)
    records = Records(meta.__getitem__)
    run_table = records.record(write_run(meta.put, Run(b"run"), read)).run_table
    assert list(records.inputs(run_table, Span(0, start, stop))) == read[start:stop]


def test_collection_learns_each_named_content_once():
    meta, read = Meta(), inputs(600)
    origins = [write_run(meta.put, Run(b"one"), read), write_run(meta.put, Run(b"two"), read[:10])]
    named = list(named_content(meta.__getitem__, origins))
    assert sorted(named, key=lambda item: item.content.id) == [
        NamedContent(i.repo, i.content, b"") for i in read
    ]


@pytest.mark.parametrize(
    ("data", "error"), [(encode({"kind": "record", "format": 2}), UnsupportedFormat), (b"\xc1", Corrupt)]
)
def test_a_record_that_cannot_be_read_says_why(data, error):
    with pytest.raises(error):
        Records(lambda _: data).record(b"id")
