"""Long lists of paths, shortened for a person to read."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator

from lakefuse.names import show_text
from lakefuse.units import counted

LINES = 20
_FEW = 3


def fold(paths: Collection[str], lines: int | None = LINES) -> list[str]:
    """About that many lines, in which a directory with a count may stand for its files. None lists all."""
    return [line for line, _ in folded(paths, lines)]


def folded(paths: Collection[str], lines: int | None = LINES) -> Iterator[tuple[str, list[str]]]:
    """Each such line, with the paths that it stands for."""
    ordered = sorted(paths)
    if lines is None or len(ordered) <= max(lines, _FEW):
        yield from ((show_text(path), [path]) for path in ordered)
        return
    shared = posixpath.commonprefix([ordered[0], ordered[-1]])
    directory = shared[: shared.rfind("/") + 1]
    groups = _grouped(directory, ordered, by_directory=True)
    if len(groups) > lines:
        groups = _grouped(directory, ordered, by_directory=False)
    if not 1 < len(groups) <= lines:
        yield _counted(directory or "./", ordered)
        return
    for name, members in groups.items():
        if name.startswith("*") and len(members) > _FEW:
            yield _counted(directory + name, members)
        else:
            yield from folded(members, lines // len(groups))


def _counted(name: str, paths: list[str]) -> tuple[str, list[str]]:
    return f"{show_text(name)} ({counted(len(paths), 'file')})", paths


def _grouped(directory: str, paths: list[str], *, by_directory: bool) -> dict[str, list[str]]:
    """Loose files go by their endings, so that one table among the images still shows."""
    groups = defaultdict(list)
    for path in paths:
        name, slash, _ = path[len(directory) :].partition("/")
        groups[f"{name if by_directory else '*'}/" if slash else f"*{posixpath.splitext(name)[1]}"].append(
            path
        )
    return groups
