"""How files came to be in a commit: who committed their bytes, and who merged those."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from lakefuse.history.filters import PathQuery
from lakefuse.history.refs import sources
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import same, tree_of


def arrivals(
    repo: Repo, head: Recorded, paths: Iterable[bytes], may_read: Callable[[Recorded, bytes], bool]
) -> dict[bytes, list[Recorded]]:
    """For each path, the commit that `blame` names and then the merges that carried it, through squashes."""
    found: dict[bytes, list[Recorded]] = defaultdict(list)
    # A directory's files go back together, so that many inputs cost what the commits changed.
    waiting: dict[tuple[Recorded, bytes], set[bytes]] = defaultdict(set)
    for path in paths:
        waiting[head, path.rpartition(b"/")[0]].add(path)
    while waiting:
        (commit, directory), left = waiting.popitem()
        query = PathQuery(directory if len(left) > 1 else min(left))
        while left and commit.parents:
            if query.may_have_changed(commit.event):
                old, new = (
                    tree_of(trees.find(repo.objects, one.root, directory))
                    for one in (commit.parents[0], commit)
                )
                for name, before, entry in trees.differences(repo.objects, old, new):
                    if (path := join_path(directory, name)) in left and not same(before, entry):
                        left.remove(path)
                        found[path].insert(0, commit)
                        for source in sources(repo, commit)[1:]:
                            held = trees.find(repo.objects, source.root, path)
                            if same(entry, held) and (source in commit.parents or may_read(source, path)):
                                waiting[source, directory].add(path)
                                break
            commit = commit.parents[0]
    return found
