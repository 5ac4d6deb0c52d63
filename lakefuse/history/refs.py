"""Ref expressions, and creating and deleting branches and tags."""

import re
from bisect import bisect_right
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import partial

from lakefuse.errors import AmbiguousRef, Busy, InvalidName, NameTaken, UnknownRef
from lakefuse.history import events, graph
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded, RefState, RepoState
from lakefuse.names import MAX_FILE_NAME, check_name
from lakefuse.units import from_datetime

_EXPRESSION = re.compile(r"([^@~^/]+)(?:@([^@~^]+))?((?:[~^][0-9]{0,9})*)")
_PREFIX = re.compile(r"[0-9a-f]{7,64}")


def commits_with_prefix(state: RepoState, prefix: str) -> list[Recorded]:
    if not _PREFIX.fullmatch(prefix):
        return []
    if len(prefix) == 64:
        return [found] if (found := state.commits.get(bytes.fromhex(prefix))) else []
    start = bytes.fromhex(prefix[: len(prefix) // 2 * 2])
    return [one for one in state.order if one.id.startswith(start) and one.hex.startswith(prefix)]


def resolve(repo: Repo, expression: str) -> Recorded:
    """The commit that `main`, `3fa9c2d`, `main~2^2` or `main@TIME` names, as far as this machine knows."""
    if len(expression) >= MAX_FILE_NAME:
        raise InvalidName(
            f"a ref expression is limited to {MAX_FILE_NAME - 1} characters", hint="use ~N, or a commit id"
        )
    if "/" in expression:
        raise InvalidName(f"{expression!r} is a path", hint="give the ref's name alone, such as main")
    parsed = _EXPRESSION.fullmatch(expression)
    if parsed is None:
        raise InvalidName(
            f"{expression!r} is not a ref", hint="give a branch, a tag or a commit id, then @TIME, ~N or ^N"
        )
    name, moment, steps = parsed.groups()
    found = _at_time(repo, name, moment) if moment else _named(repo, name)
    for sign, digits in re.findall(r"([~^])([0-9]*)", steps):
        count = int(digits or 1)
        parent, times = (0, count) if sign == "~" else (count - 1, min(count, 1))
        for _ in range(times):
            if parent >= len(found.parents):
                raise UnknownRef(
                    f"{expression!r} reaches a parent that does not exist", hint="see `lakefuse log`"
                )
            found = found.parents[parent]
    return found


def needs_refresh(repo: Repo, expression: str) -> bool:
    """Whether it names a time at which entries that this machine has not read may have been written."""
    parsed = _EXPRESSION.fullmatch(expression) if len(expression) < MAX_FILE_NAME else None
    return bool(parsed and parsed[2] and parse_time(parsed[2]) > repo.journal.complete_until)


def _named(repo: Repo, name: str) -> Recorded:
    if ref := repo.state.refs.get(name):
        return ref.head
    matches = commits_with_prefix(repo.state, name.lower())
    if len(matches) > 1:
        raise AmbiguousRef(f"{len(matches)} commits of {repo.name} start with {name}")
    if not matches:
        raise UnknownRef(f"{repo.name} has no branch, tag or commit {name!r}")
    return matches[0]


def _at_time(repo: Repo, name: str, text: str) -> Recorded:
    moment = parse_time(text)
    # Entries' times rise, so the last may be a little ahead.
    if moment > max(repo.storage.now_ns(), repo.journal.entries[-1].time_ns):
        raise UnknownRef(f"{text} is in the future", hint="a bare date means the end of that day, UTC")
    moves = repo.state.moves.get(name, [])
    at = bisect_right(moves, moment, key=lambda move: move[0].time_ns)
    if not at or (found := moves[at - 1][1]) is None:
        raise UnknownRef(f"{repo.name} had no branch {name!r} at {text}", hint="see `lakefuse audit`")
    return found


def parse_time(text: str) -> int:
    try:
        if "T" not in text.upper():
            return from_datetime(datetime.combine(date.fromisoformat(text), datetime.max.time(), UTC))
        moment = datetime.fromisoformat(text.upper())
        return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise InvalidName(
            f"{text!r} is not a time",
            hint="write it like 2026-12-25T10:15:00Z, 20261225T101500Z or 2026-12-25",
        ) from None


def create_ref(
    repo: Repo, who: str, created: events.RefCreated, allow: Callable[[], None] = lambda: None
) -> None:
    """`allow` raises to refuse. It sees the state on which the entry lands."""
    name = check_name(created.name, "tag" if created.is_tag else "branch")

    def decide(_: int) -> list[events.Event]:
        if existing := repo.state.refs.get(name):
            raise NameTaken(f"{repo.name} has a {'tag' if existing.is_tag else 'branch'} {name!r} already")
        if commits_with_prefix(repo.state, name.lower()):
            raise NameTaken(f"the name {name} would hide a commit whose id starts that way")
        allow()
        return [created]

    repo.append(who, decide)


def delete_ref(repo: Repo, who: str, name: str, allow: Callable[[RefState], None]) -> None:
    def decide(_: int) -> list[events.Event]:
        if (ref := repo.state.refs.get(name)) is None:
            raise UnknownRef(f"{repo.name} has no branch or tag {name!r}")
        allow(ref)
        return [events.RefDeleted(name)]

    repo.append(who, decide)


def sources(repo: Repo, commit: Recorded) -> tuple[Recorded, ...]:
    """Its parents, and the commit that it squashed."""
    squashed = repo.state.commits.get(commit.commit.squashed)
    return (*commit.parents, squashed) if squashed else commit.parents


def includes(repo: Repo, heads: list[Recorded], target: Recorded) -> bool:
    """Whether they reach the commit, counting what was squashed as if it had been merged."""
    return graph.reaches(heads, target, partial(sources, repo))


def require_no_orphans(repo: Repo, ref: RefState) -> None:
    others = [other.head for other in list(repo.state.refs.values()) if other.name != ref.name]
    if not includes(repo, others, ref.head):
        raise Busy(
            f"{ref.name} has commits that no other branch or tag reaches",
            hint="merge or tag it first, or use `lakefuse branch --delete --force`",
        )


def was_head(repo: Repo, branch: str, commit: Recorded) -> bool:
    """Since the branch was last created: an earlier branch of that name passed none of today's checks."""
    for _, head in reversed(repo.state.moves[branch]):
        if head is None or head is commit:
            return head is commit
    return False
