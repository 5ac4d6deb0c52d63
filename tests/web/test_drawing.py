import itertools
import random

import pytest

from lakefuse.provenance.queries.answers import FileAnswer, InputFile, StepAnswer
from lakefuse.web.drawing import lanes
from lakefuse.web.drawing.flow import MOST_COMMANDS, CommandBox, DataBox, flow_of
from lakefuse.web.drawing.layout import lay_out


@pytest.mark.parametrize("seed", range(30))
def test_boxes_never_overlap_and_every_link_is_drawn(seed):
    chance = random.Random(seed)
    sizes = {node: (chance.randint(60, 280), 50) for node in range(chance.randint(2, 25))}
    links = {tuple(chance.sample(list(sizes), 2)) for _ in range(chance.randint(0, 35))}
    drawing = lay_out(sizes, links, across=seed % 2)
    assert set(drawing.arrows) == links
    for box in drawing.boxes.values():
        assert 0 <= box.x <= drawing.width - box.width and 0 <= box.y <= drawing.height - box.height
    for a, b in itertools.combinations(drawing.boxes.values(), 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y


@pytest.mark.parametrize("seed", range(10))
def test_lanes_lead_from_each_commit_to_its_parents_and_no_others(seed):
    chance = random.Random(seed)
    parents = {n: chance.sample(range(n), min(n, chance.choice((1, 1, 2)))) for n in reversed(range(40))}
    children_in, joined = {}, set()
    for commit, row in zip(parents, lanes.rows(parents.items()), strict=True):
        joined |= {(child, commit) for lane in row.arriving for child in children_in.pop(lane)}
        assert sorted(children_in) == row.passing and row.lane not in row.passing
        for lane in row.leaving:
            children_in.setdefault(lane, []).append(commit)
    assert joined == {(child, parent) for child in parents for parent in parents[child]}


def step(inputs, outputs):
    read = tuple(InputFile("r", "c", path, path, False, "process", 1) for path in inputs)
    return StepAnswer(
        (), read, tuple(FileAnswer("r", "c", path, path, path.endswith("7")) for path in outputs)
    )


def test_many_like_steps_fold_into_one_and_the_subject_stays_apart():
    steps = [step([f"in/d={n % 50}/{n}"], [f"out/{n}"]) for n in range(1000)]
    flow = flow_of([*steps, step([f"out/{n}" for n in range(1000)], ["total"])], ("r", "in/d=0/0"))
    data = {node.path: (len(node.files), node.stale) for node in flow.nodes if isinstance(node, DataBox)}
    assert data == {"in/d=0/0": (1, 0), "in": (999, 0), "out": (1000, 100), "total": (1, 0)}
    assert [len(node.steps) for node in flow.nodes if isinstance(node, CommandBox)] == [1, 999, 1]


def test_versions_of_one_file_fold_into_it_and_not_into_its_directory():
    steps = [StepAnswer((), (), (FileAnswer("r", f"c{n}", "d/a", f"content{n}", False),)) for n in range(8)]
    (node,) = (node for node in flow_of(steps, ("r", "x")).nodes if isinstance(node, DataBox))
    assert (node.path, len(node.files), node.is_folded) == ("d/a", 8, False)


def test_a_long_chain_is_cut_and_says_by_how_much():
    flow = flow_of([step([f"f{n}"], [f"f{n + 1}"]) for n in range(100)], ("r", "f0"))
    assert (len(flow.nodes), flow.left_out) == (2 * MOST_COMMANDS + 1, 100 - MOST_COMMANDS)
