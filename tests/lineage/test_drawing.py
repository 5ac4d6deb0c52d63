import random

from lakefuse.lineage.drawing import NODE, draw
from lakefuse.lineage.labels import Labeller


def picture(*versions):
    rows = draw([(label, parents) for label, *parents in map(str.split, versions)])
    return [f"{row.drawing:6}{row.label or ''}".rstrip() for row in rows]


def test_a_fork_and_its_merge():
    assert picture("A.1", "A.2 A.1", "B.1 A.1", "B.2 B.1", "A.3 A.2 B.2") == [
        "●     A.1",
        "├─╮",
        "● │   A.2",
        "│ ●   B.1",
        "│ ●   B.2",
        "●─╯   A.3",
    ]


def test_a_line_that_is_crossed_is_not_joined():
    assert picture("A.1", "B.1", "C.1", "A.2 A.1 C.1", "B.2 B.1", "C.2 C.1") == [
        "●     A.1",
        "│ ●   B.1",
        "│ │ ● C.1",
        "●─│─┤ A.2",
        "  ● │ B.2",
        "    ● C.2",
    ]


def test_many_short_branches_share_a_lane():
    assert picture("A.1", "A.2 A.1", "B.1 A.1", "C.1 A.1", "D.1 A.1") == [
        "●     A.1",
        "├─╮",
        "● │   A.2",
        "●─┤   B.1",
        "●─┤   C.1",
        "  ●   D.1",
    ]


def test_any_part_of_any_tree_can_be_drawn():
    chance = random.Random(1)
    for _ in range(200):
        labeller, versions = Labeller(), []
        for _ in range(30):
            parents = chance.sample([label for label, _ in versions], min(len(versions), chance.randrange(3)))
            versions.append((labeller.add(parents), parents))
        shown = [version for version in versions if chance.random() < 0.9]
        rows = [row for row in draw(shown) if row.label]
        assert [row.label for row in rows] == [label for label, _ in shown]
        assert all(row.drawing.count(NODE) == 1 for row in rows)
        assert "│" not in rows[-1].drawing
