"""What `stale` answers, and its plain form. The field names are those of the JSON."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec

from lakefuse.folding import LINES, fold
from lakefuse.names import show_text

State = Literal["stale", "maybe"]
Change = Literal["modified", "added", "removed", "stale"]

_CAUSES_SHOWN = 3
_SAID = {"modified": "has changed", "added": "is new", "removed": "is gone", "stale": "is stale"}


class ChangedInput(msgspec.Struct, frozen=True, omit_defaults=True):
    repo: str | None
    path: str
    change: Change
    by_script: bool = False
    """A script wrote the output itself, after one of its commands had read this."""


class StaleOutput(msgspec.Struct, frozen=True):
    path: str
    state: State
    because: tuple[ChangedInput, ...]
    more: bool
    """It has more causes than these, or some that the caller may not see."""


class Stale(msgspec.Struct, frozen=True):
    repo: str
    outputs: tuple[StaleOutput, ...]


def show_stale(answer: Stale, lines: int | None = LINES) -> str:
    """Outputs with the same causes go together. With no limit on the `lines`, nothing is folded."""
    groups = defaultdict(list)
    for output in answer.outputs:
        groups[output.state, output.because, output.more].append(output.path)
    shown = []
    ordered = sorted(groups.items(), key=lambda group: (group[0][0] == "maybe", group[1]))
    for (state, causes, more), paths in ordered[:lines]:
        share = lines and (lines if len(answer.outputs) <= lines else lines // len(ordered[:lines]))
        names, reasons = fold(paths, share), list(_reasons(answer.repo, state, causes, more, lines))
        if names[1:] and reasons:
            reasons[0] = f"{'all' if paths[2:] else 'both'} of these: {reasons[0]}"
        shown += [*(f"{state}  {name}" for name in names), *(f"         {reason}" for reason in reasons)]
    for state in ("stale", "maybe"):
        rest = [path for key, paths in ordered[len(ordered[:lines]) :] if key[0] == state for path in paths]
        shown += [f"{state}  {line}" for line in fold(rest, lines)]
    if len(ordered) > len(ordered[:lines]):
        shown.append("         --all gives the reasons for these too")
    return "\n".join(shown or ["nothing is stale"])


def _reasons(
    repo: str, state: State, causes: tuple[ChangedInput, ...], more: bool, lines: int | None
) -> Iterator[str]:
    for cause in causes[: lines and _CAUSES_SHOWN]:
        place = cause.path if cause.repo in (repo, None) else f"{cause.repo}: {cause.path}"
        how = ", and the script that wrote this had run a command that read it" if cause.by_script else ""
        remark = ", but may not have gone into it" if state == "maybe" else how
        yield f"{show_text(place or '.')} {_SAID[cause.change]}{remark}"
    left = len(causes) - len(causes[: lines and _CAUSES_SHOWN])
    if more and not causes:
        yield "for reasons that you may not see"
    elif more or left:
        yield "and more" if more else f"and {left:,} more"
