"""A state machine of file operations and actions on a branch. A subclass says how the branch is reached.

MODEL_EXAMPLES=500 runs it for longer, and on new seeds.
"""

import errno
import os
import shutil
import stat
import tempfile
from pathlib import Path
from random import Random

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from lakefuse.lake import branches, commits
from lakefuse.lake.requests import CommitRequest
from tests.support.disks import Unmounted, items
from tests.support.models.twins import Twins, linked, within

seeds = st.integers(0, 2**32)


def run_model(factory, examples, steps):
    longer = int(os.environ.get("MODEL_EXAMPLES", 0))
    chosen = settings(
        max_examples=longer or examples, stateful_step_count=steps, derandomize=not longer, deadline=None,
        database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate],
        report_multiple_bugs=False,
    )  # fmt: skip
    run_state_machine_as_test(factory, settings=chosen)


def ancestors(path):
    return [path[:at] for at, char in enumerate(path) if char == "/"]


def changed(old, new):
    return {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}


def storable(tree):
    return {path: item for path, item in tree.items() if not stat.S_ISFIFO(item.mode)}


def is_directory(tree, path):
    return path in tree and tree[path].is_directory


def spliced(tree, scope, source):
    """`tree` with `scope` as it is in `source`, and the directories on the way to it."""
    part = {path: item for path, item in source.items() if within(path, scope)}
    way = {path: source[path] for path in ancestors(scope) if part and not is_directory(tree, path)}
    return {path: item for path, item in tree.items() if not within(path, scope)} | way | part


def laid_over(base, live, new, busy):
    """The staged changes on top of `new`, and the paths at which the two certainly clash."""
    staged = changed(base, live) | busy
    clashes = {
        path
        for path in staged & changed(base, new)
        if live.get(path) != new.get(path)
        and not is_directory(live, path)
        and not (is_directory(base, path) and path not in new)
    }
    tree = {path: item for path, item in new.items() if path not in staged}
    for path in staged & live.keys():
        tree |= {above: live[above] for above in ancestors(path) if not is_directory(tree, above)}
        tree[path] = live[path]
    hidden = {path for path in tree if not all(is_directory(tree, above) for above in ancestors(path))}
    return {path: item for path, item in tree.items() if path not in hidden}, clashes | hidden


class BranchModel(RuleBasedStateMachine):
    """`elsewhere` is a `Lake` on the same store, which stands for another machine."""

    def __init__(self, elsewhere, repo_name):
        super().__init__()
        self.elsewhere = elsewhere
        self.repo_name = repo_name
        self.branch = "main"
        self.scratch = Path(tempfile.mkdtemp(dir=elsewhere.state.path.parent))
        self.twins = Twins(self.scratch / "plain", self.disk(self.branch))
        self.committed = {}
        self.may_lose_links = False

    def disk(self, ref):
        raise NotImplementedError

    def call(self, operation, scope="", /, **arguments):
        raise NotImplementedError

    def restart(self, *, killed, empty_state):
        raise NotImplementedError

    def teardown(self):
        self.twins.close_all()
        shutil.rmtree(self.scratch)

    def refusal(self, operation, scope="", /, **arguments):
        try:
            self.call(operation, scope, **arguments)
        except LakeError as error:
            return error.errno
        return None

    def scope(self, random, live):
        return random.choice(["", *sorted(live.keys() | self.committed.keys())]) * (random.random() < 0.7)

    @initialize(seed=seeds)
    def fill(self, seed):
        self.change(Random(seed), 25)

    def change(self, random, most=6):
        for _ in range(random.randrange(most)):
            self.twins.change(random)
        return self.twins.check()

    @rule(seed=seeds)
    def status(self, seed):
        live = storable(items(self.change(Random(seed))))
        told = {change["path"] for change in self.call("status")["changes"]}
        differing = changed(self.committed, live)
        assert told <= differing
        assert all(any(within(one, path) for one in told) for path in differing)

    @rule(seed=seeds)
    def commit(self, seed):
        random = Random(seed)
        before = self.change(random)
        scope = self.scope(random, before)
        wanted = spliced(self.committed, scope, storable(items(before)))
        refusal = self.refusal("commit", scope, message="Change")
        assert refusal == (errno.ENODATA if wanted == self.committed else None)
        self.committed, self.may_lose_links = wanted, True
        assert self.twins.check() == before
        stored = self.disk(f"{self.branch}~0").scan()
        assert items(stored) == wanted
        for path in stored:
            assert refusal or not within(path, scope) or stored[path].mtime_ns == before[path].mtime_ns

    @rule(seed=seeds)
    def reset(self, seed):
        random = Random(seed)
        live = items(self.change(random))
        scope = self.scope(random, live)
        blocked = any(above in live and not live[above].is_directory for above in ancestors(scope))
        assert self.refusal("reset", path=scope or ".") == (errno.EBUSY if blocked else None)
        wanted = live if blocked else spliced(live, scope, self.committed)
        self.may_lose_links = True
        self.twins.become(wanted, {path for path in live if blocked or not within(path, scope)})

    def commit_elsewhere(self, random, branch):
        lake, caller = self.elsewhere, Caller.current()
        lake.store.refresh()
        repo = lake.store.repo(self.repo_name)
        repo.refresh()
        if branch != self.branch:
            branches.create_ref(lake, repo, caller, branch, repo.branch(self.branch).head, 0o755)
        workspace = lake.branch(repo, branch)
        lake.catch_up(workspace)
        other = Twins(self.scratch / "other", Unmounted(workspace))
        other.become(self.committed, set())
        for _ in range(random.randrange(1, 6)):
            other.change(random)
        other.close_all()
        new = storable(items(other.check()))
        commits.commit(lake, workspace, caller, CommitRequest(message="Elsewhere", allow_empty=True))
        lake.drop(workspace)
        shutil.rmtree(other.plain.root)
        return new

    @rule(seed=seeds, by_merge=st.booleans())
    def branch_moves(self, seed, by_merge):
        random = Random(seed)
        live, busy, base = items(self.change(random)), self.twins.open_for_writing(), self.committed
        source = f"side-{os.urandom(4).hex()}" if by_merge else self.branch
        new = self.commit_elsewhere(random, source)
        wanted, clashes = laid_over(base, live, new, busy)
        ours, theirs = changed(base, live) | busy, changed(base, new)
        overlaps = any(within(one, other) or within(other, one) for one in ours for other in theirs)
        if not by_merge:
            self.call("head")
        elif refusal := self.refusal("merge", source=source):
            assert (refusal, overlaps) == (errno.EBUSY, True)
            self.twins.check()
            return
        assert not (by_merge and clashes)
        shown = items(self.twins.tested.scan())
        for path in theirs & wanted.keys() & shown.keys():
            # Where both sides changed a directory's mode or xattrs, each may contribute.
            if path in ours and wanted[path].is_directory and shown[path].is_directory:
                wanted[path] = shown[path]
        self.committed, self.may_lose_links = new, True
        self.twins.become(wanted, (live.keys() & wanted.keys()) - theirs)
        if overlaps and not by_merge:
            if clashes and not any(stat.S_ISFIFO(item.mode) for item in live.values()):
                assert self.refusal("commit", message="Over theirs") == errno.EBUSY
                # A clash that only an open file makes ends when the file is closed.
                if random.random() < 0.5 and laid_over(base, live, new, set())[1]:
                    self.escape(base, {path: live.get(path) for path in clashes & ours})
                    return
            self.call("reset", path=".")
            self.twins.become(new, set())

    def escape(self, made_on, contested):
        """Take the way out of a conflict: the contested paths move to a branch at the older commit."""
        self.switch_with_staged()
        shown = items(self.twins.tested.scan())
        assert items(self.disk(f"{self.branch}~0").scan()) == made_on
        assert {path: shown.get(path) for path in contested} == contested
        self.committed = made_on
        self.twins.become(shown, set())

    def switch_with_staged(self):
        self.twins.close_all()
        name = f"aside-{os.urandom(4).hex()}"
        self.call("branch", name=name, with_staged=True)
        assert items(self.twins.tested.scan()) == self.committed
        self.branch, self.twins.tested = name, self.disk(name)

    @rule(seed=seeds)
    def move_aside(self, seed):
        live = items(self.change(Random(seed)))
        self.switch_with_staged()
        self.twins.become(live, set() if self.may_lose_links else set(live))

    @rule(seed=seeds)
    def remount(self, seed):
        random = Random(seed)
        before = self.change(random)
        self.twins.close_all()
        empty_state = random.random() < 0.2
        if empty_state:
            before = self.disk(f"{self.branch}~0").scan()
        self.restart(killed=random.random() < 0.6, empty_state=empty_state)
        self.twins.tested = self.disk(self.branch)
        self.twins.become(items(before), set() if self.may_lose_links or empty_state else set(before))
        after = self.twins.check()
        shared = set().union(*linked(before))
        assert all(after[path].mtime_ns == before[path].mtime_ns for path in before.keys() - shared)
