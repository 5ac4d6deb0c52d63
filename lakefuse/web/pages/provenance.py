"""Where a dataset came from and what was made from it, as one graph."""

import os
import re
from collections.abc import Hashable
from typing import NamedTuple

from flask import Blueprint, render_template

from lakefuse.names import path_to_json, show_text
from lakefuse.provenance.queries.answers import Impact, Provenance, Step
from lakefuse.provenance.queries.rendering import show_command
from lakefuse.session import Place, ask
from lakefuse.units import counted
from lakefuse.web import paging
from lakefuse.web.addresses import at, in_a_ref, link
from lakefuse.web.drawing.flow import CommandBox, Data, flow_of
from lakefuse.web.drawing.layout import lay_out
from lakefuse.web.text import shortened

pages = Blueprint("provenance", __name__)


class Label(NamedTuple):
    kind: str
    title: str
    detail: str
    mark: str
    tooltip: str
    url: str | None

    @property
    def size(self) -> tuple[int, int]:
        """The text is monospaced, so its width is known without a browser."""
        return round(26 + max(7.3 * len(self.title), 6.7 * len(self.detail), 80)), 50


@pages.get("/provenance/<place:place>")
def provenance(place: Place) -> str:
    place = in_a_ref(place)
    upstream = ask(Provenance, place, "provenance", recursive=True, steps=True)
    downstream = ask(Impact, place, "impact", steps=True)
    steps = _joined([*(upstream.steps or ()), *(downstream.steps or ())])
    subject = place.repo, path_to_json(place.path)
    flow = flow_of(steps, subject)
    labels = {n: _data_label(n, subject) if isinstance(n, Data) else _command_label(n) for n in flow.nodes}
    return render_template(
        "provenance.html", place=place, upstream=upstream, downstream=downstream, flow=flow, labels=labels,
        drawing=lay_out({node: label.size for node, label in labels.items()}, flow.links, across=True),
        inputs=paging.page_of(upstream.inputs, "inputs"), steps=paging.page_of(steps, "steps"),
        outputs=paging.page_of(downstream.outputs, "outputs"), show_command=show_command,
    )  # fmt: skip


def _joined(steps: list[Step]) -> list[Step]:
    """A step inside a directory is both upstream and downstream of it, and each side may list only part."""
    found: dict[Hashable, Step] = {}
    for step in steps:
        key = tuple(run.id for run in step.runs), frozenset(file.identity() for file in step.outputs)
        known = found.setdefault(key, step)
        if known is not step:
            inputs = {file.identity(): file for file in (*known.inputs, *step.inputs)}
            found[key] = Step(step.runs, tuple(inputs.values()), step.outputs)
    return list(found.values())


def _data_label(node: Data, subject: tuple[str, str]) -> Label:
    first, path = node.files[0], show_text(node.path)
    repo, wanted = subject
    is_subject = node.repo == repo and f"{node.path}/".startswith(f"{wanted}/")
    commits = {file.commit for file in node.files}
    commit = first.commit if len(commits) == 1 else None
    detail = shortened(node.repo, 16) + (f" @{commit[:8]}" if commit else "" if first.commit else " staged")
    count = node.stale or node.changed
    mark = "stale" if node.stale else "changed since" if node.changed else ""
    view = "provenance.provenance"
    if node.is_folded:
        path = f"{node.repo if node.path == '.' else path}/"
        detail = f"{shortened(node.repo, 16)} · {counted(len(node.files), 'file')}"
        view = "files.files"
    elif node.files[1:]:
        detail = f"{shortened(node.repo, 16)} · {counted(len(node.files), 'version')}"
        view = "lineage.lineage"
    if mark and node.files[1:]:
        mark = f"{count:,} {mark}"
    url = link(view, at(node.repo, first.commit, node.path)) if first.commit else None
    directory, _, name = path.removesuffix("/").rpartition("/")
    if len(path) > 36 and not node.is_folded and "/" in directory:
        path = f"…/{directory.rpartition('/')[2]}/{name}"
    tooltip = f"{node.repo}: {show_text(node.path)}"
    return Label("data subject" if is_subject else "data", shortened(path, 36), detail, mark, tooltip, url)


def _command_label(node: CommandBox) -> Label:
    runs = {run.id: run for step in node.steps for run in step.runs}
    first = next(iter(runs.values()), None)
    line = show_command(first.command if first else ())
    words = (
        [os.path.basename(first.command[0]), *map(_brief, first.command[1:])]
        if first and first.command
        else []
    )
    title = show_text(" ".join(words[2:] if words[1:2] == ["-c"] else words)) or line
    detail = counted(len(runs), "run") if len(runs) != 1 or first is None else shortened(first.user, 20)
    return Label("command", f"$ {title if len(title) <= 34 else title[:33] + '…'}", detail, "", line, None)


def _brief(argument: str) -> str:
    """Only a long absolute path loses its directories. A slash elsewhere may be in a script or a pattern."""
    is_path = len(argument) > 24 and re.fullmatch(r"(/[\w.@=~+-]+)+", argument)
    return f"…/{os.path.basename(argument)}" if is_path else argument
