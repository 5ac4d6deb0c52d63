"""Globs over paths that are relative to a ref.

`*`, `?` and `[..]` stay within one name, and match a leading dot. `**` is any number of names.
Matching tracks every live position in the pattern at once, so it never backtracks between names.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable

from lakefuse.errors import InvalidValue

Remainder = tuple[str, ...]
"""The names of a glob that are still to be matched below some directory."""

_ANY_DEPTH = "**"
_BRACKETS = re.compile(r"\[[!^]?+\]?+[^\]]*+\]")


class Glob:
    """A pattern anchored at the root. A slash at either end changes nothing, and "/" is the root."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._names = tuple(name for name in text.split("/") if name not in ("", "."))
        if not text:
            raise InvalidValue("the glob is empty", hint='"**" matches everything')
        for name in self._names:
            _refuse_mistakes(text, name)
        self._matchers = [None if name == _ANY_DEPTH else _matcher(name) for name in self._names]
        self._end = len(self._names)
        self._stem = self._end
        while self._stem and self._names[self._stem - 1] == _ANY_DEPTH:
            self._stem -= 1
        self._start = self._with_skips([0])

    def __repr__(self) -> str:
        return f"Glob({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Glob) and self._names == other._names

    def __hash__(self) -> int:
        return hash(self._names)

    def matches(self, path: bytes) -> bool:
        """As in git, `a/**` matches everything inside `a`, but not `a` itself."""
        return self._end in self._positions(path)

    def may_match_below(self, directory: bytes) -> bool:
        """False where a walk in search of matches can skip the directory's content."""
        return any(position < self._end for position in self._positions(directory))

    def beyond_link(self, link: bytes) -> list["Glob"]:
        """The globs that apply where a symlink leads. As in the shell, `**` follows none."""
        name, before = _split(link)[-1], self._positions(link.rpartition(b"/")[0])
        named = (
            at for at in sorted(before) if at < self._end - 1 and (fits := self._matchers[at]) and fits(name)
        )
        return [Glob("/".join(self._names[at + 1 :])) for at in named]

    def covers(self, path: bytes) -> bool:
        """True for a match, for everything inside a match, and for the directory `a` of `a/**`."""
        return () in self.remainders(path)

    def remainders(self, directory: bytes) -> frozenset[Remainder]:
        """The globs, relative to `directory`, that cover there what this one does. `()` covers it all."""
        positions = self._start
        for name in _split(directory):
            if not positions or self._stem in positions:
                break
            positions = self._advance(positions, name)
        if self._stem in positions:
            return frozenset([()])
        return frozenset(self._names[position : self._stem] for position in positions)

    def _positions(self, path: bytes) -> set[int]:
        positions = self._start
        for name in _split(path):
            positions = self._advance(positions, name)
        return positions

    def _advance(self, positions: set[int], name: str) -> set[int]:
        reached = []
        for position in positions:
            if position == self._end:
                continue
            matcher = self._matchers[position]
            if matcher is None:
                reached += [position, position + 1]
            elif matcher(name):
                reached.append(position + 1)
        return self._with_skips(reached)

    def _with_skips(self, positions: Iterable[int]) -> set[int]:
        """A `**` may match no name at all, unless it ends the glob."""
        reached: set[int] = set()
        for position in positions:
            while position not in reached:
                reached.add(position)
                if position < self._end - 1 and self._matchers[position] is None:
                    position += 1
        return reached


def _split(path: bytes) -> list[str]:
    # Decoding makes `?` match one character rather than one byte of it.
    return [name for name in path.decode("utf-8", "surrogateescape").split("/") if name]


def _matcher(name: str) -> Callable[[str], object]:
    name = _BRACKETS.sub(lambda found: re.sub(r"^\[\^", "[!", found[0]), name)
    # fnmatch wraps each `*` in an atomic group, so one name cannot take exponential time either.
    return re.compile(fnmatch.translate(name)).match


def _refuse_mistakes(text: str, name: str) -> None:
    """A glob that silently matched nothing would leave a branch or a path unguarded."""
    bare = _BRACKETS.sub("_", name)
    if name == "..":
        problem, hint = "has a '..'", "write it from the ref's root"
    elif "\0" in name or "\n" in name or "\t" in name:
        problem, hint = "has a control character", "separate names with '/', and match odd ones with '?'"
    elif "[" in bare:
        problem, hint = "has a '[' that is never closed", "write [[] to match the bracket itself"
    elif _ANY_DEPTH in bare and name != _ANY_DEPTH:
        problem, hint = "has '**' inside a name", "write it between slashes, as in **/*.csv"
    elif "\\" in bare:
        problem, hint = "has a backslash", "separate names with '/'; write [*] to match a '*' itself"
    elif "[[:" in name:
        problem, hint = "has a named character class", "list the characters, as in [0-9]"
    elif "," in bare.partition("{")[2].rpartition("}")[0]:
        problem, hint = "has {a,b} alternatives", "write one glob for each, or [{] to match a brace"
    else:
        return
    raise InvalidValue(f"the glob {text!r} {problem}", hint=hint)
