import random
import subprocess

import pytest

from lakefuse.lineage.descent import Descent
from tests.support.programs import require


def follow(*commits):
    descent = Descent()
    nodes = [descent.add(name, parents.split(), state) for name, parents, state in commits]
    return [(n.label, n.activity.split()[1], *(p.label for p in n.parents)) for n in nodes if n]


def test_a_merge_that_only_carries_a_version_is_not_one():
    assert follow(("r", "", None), ("a", "r", 1), ("m", "r a", 1), ("b", "m", 2), ("n", "m b", 2)) == [
        ("A.1", "Registered"),
        ("A.2", "Updated", "A.1"),
    ]


def test_a_merge_that_chooses_between_two_lines_is_a_version():
    assert follow(("r", "", 0), ("a", "r", 1), ("b", "r", 2), ("m", "a b", 2))[-1] == (
        "A.3",
        "Merged",
        "A.2",
        "B.1",
    )


def test_a_dataset_that_returns_continues_its_line():
    assert follow(("r", "", 1), ("a", "r", None), ("b", "a", None), ("c", "b", 1)) == [
        ("A.1", "Registered"),
        ("A.2", "Deleted", "A.1"),
        ("A.3", "Registered", "A.2"),
    ]


def random_history(chance):
    """Commits on four branches, merged three ways, with either side or new content settling a conflict."""
    commits, heads, ancestors = [((), None)], [0] * 4, [{0}]
    while len(commits) < 60:
        branch, other = chance.sample(range(4), 2)
        ours, theirs = heads[branch], heads[other]
        if chance.random() < 0.6:
            parents, state = (ours,), chance.choice([commits[ours][1], None, len(commits), len(commits)])
        elif theirs in ancestors[ours]:
            continue
        else:
            base, mine, yours = (
                commits[c][1] for c in (max(ancestors[ours] & ancestors[theirs]), ours, theirs)
            )
            conflict = chance.choice([mine, yours, len(commits)])
            parents, state = (
                (ours, theirs),
                yours if mine in (base, yours) else mine if yours == base else conflict,
            )
        heads[branch] = len(commits)
        ancestors.append({len(commits)}.union(*(ancestors[parent] for parent in parents)))
        commits.append((parents, state))
    return commits


def versions_by_git(commits, directory):
    script = ""
    for number, (parents, state) in enumerate(commits):
        script += f"commit refs/heads/c{number}\nmark :{number + 1}\ncommitter a <a> {number + 1} +0000\n"
        script += f"data <<.\n{number}\n.\n"
        script += "".join(
            f"{word} :{parent + 1}\n" for word, parent in zip(("from", "merge"), parents, strict=False)
        )
        script += "deleteall\n" + ("" if state is None else f"M 644 inline f\ndata <<.\n{state}\n.\n")

    def git(*arguments, text=None):
        command = [require("git"), "-C", directory, *arguments]
        return subprocess.run(command, input=text, text=True, check=True, capture_output=True).stdout

    git("init", "--bare")
    git("fast-import", text=script)
    numbers = dict(row.split() for row in git("log", "--all", "--format=%H %s").splitlines())
    rows = git("rev-list", "--all", "--simplify-merges", "--parents", "--", "f").splitlines()
    return {
        int(numbers[commit]): [int(numbers[p]) for p in parents] for commit, *parents in map(str.split, rows)
    }


@pytest.mark.parametrize("seed", range(12))
def test_versions_and_their_parents_are_those_of_git(seed, tmp_path):
    commits = random_history(random.Random(seed))
    descent, made = Descent(), {}
    for number, (parents, state) in enumerate(commits):
        if node := descent.add(number, parents, state):
            made[node] = number
    ours = {number: [made[parent] for parent in node.parents] for node, number in made.items()}
    assert ours == versions_by_git(commits, tmp_path)
