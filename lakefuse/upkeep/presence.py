"""Refusing to name a commit whose content has been collected."""

from lakefuse.errors import ContentCollected
from lakefuse.history import graph
from lakefuse.history.diff import diff
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.objects.chunks import pieces
from lakefuse.objects.model import Content
from lakefuse.objects.packs import Kind


def require_content(repo: Repo, commit: Recorded) -> None:
    """Call it while deciding the entry. A collector that lands later then sees the new ref."""
    state, objects = repo.state, repo.objects
    if not state.packs.removed or graph.reaches([ref.head for ref in list(state.refs.values())], commit):
        return
    try:
        for change in diff(objects, repo.branch("main").head.root, commit.root):
            if change.new is not None and isinstance(change.new.data, Content):
                for piece in pieces(objects, change.new.data):
                    objects.locator.find(piece.id, Kind.DATA)
    except ContentCollected:
        raise ContentCollected(
            f"garbage collection has removed files of {commit.hex[:8]}",
            hint=f"copy what is left of them out of {repo.name}/@{commit.hex[:8]}",
        ) from None
