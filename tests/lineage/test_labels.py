import pytest
from openpyxl.utils import get_column_letter

from lakefuse.lineage.labels import Labeller, letters


def test_lines_are_named_like_spreadsheet_columns():
    assert [letters(n) for n in range(1000)] == [get_column_letter(n + 1) for n in range(1000)]


@pytest.mark.parametrize(
    ("parents", "labels"),
    [
        ([[], ["A.1"], ["A.2"]], "A.1 A.2 A.3"),
        ([[], ["A.1"], ["A.1"], ["B.1"], ["A.1"]], "A.1 A.2 B.1 B.2 C.1"),
        ([[], [], ["B.1", "A.1"], ["A.1"]], "A.1 B.1 B.2 A.2"),
        ([[], ["A.1"], ["A.1"], ["A.2", "B.1"], ["A.2", "B.1"]], "A.1 A.2 B.1 A.3 C.1"),
    ],
)
def test_only_a_first_child_continues_its_first_parents_letter(parents, labels):
    labeller = Labeller()
    for given, label in zip(parents, labels.split(), strict=True):
        assert label in labeller.candidates()
        assert labeller.add(given) == label
