"""Where a dataset came from and what was made from it, as one graph."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

from flask import Blueprint, render_template, request
from msgspec.structs import replace

from lakefuse.names import path_to_json, shortened, show_text
from lakefuse.provenance.queries.answers import FileAnswer, Impact, OutputFile, Provenance, StepAnswer
from lakefuse.provenance.queries.rendering import show_command
from lakefuse.provenance.queries.stale_answers import Stale
from lakefuse.session import Place, ask
from lakefuse.units import counted
from lakefuse.web import paging
from lakefuse.web.addresses import at, in_a_ref, link
from lakefuse.web.drawing.flow import CommandBox, DataBox, Identity, flow_of
from lakefuse.web.drawing.layout import Label, lay_out
from lakefuse.web.queries import commit_of, is_committed, is_deleted
from lakefuse.web.text import command_title
from lakefuse.web.waiting import Pending

pages = Blueprint("provenance", __name__)

F = TypeVar("F", bound=FileAnswer)


@pages.get("/provenance/<place:place>")
def provenance(place: Place) -> str:
    """With no path it is about the whole repo, unless the address names a commit's id or has `of=commit`."""
    place = in_a_ref(place)
    head = place._replace(ref=commit_of(place).commit or "")
    is_repo = not place.path and request.args.get("of", "commit" if place == head else "repo") == "repo"
    answers = Pending(
        (place, head, is_repo), lambda: _of_repo(place) if is_repo else _of_path(place, head)
    ).answer()
    if answers is None:
        return render_template("provenance.html", place=place, is_repo=is_repo, upstream=None)
    upstream, downstream, staged = answers
    replaced = _replaced(downstream.outputs)
    hidden = set() if "earlier" in request.args else replaced
    steps = _joined([*(upstream.steps or ()), *_without(downstream.steps or (), hidden)])
    outputs = [file for file in downstream.outputs if file.identity() not in hidden]
    subject = place.repo, path_to_json(place.path)
    flow = flow_of(steps, subject)
    labels = {n: _data_label(n, subject) if isinstance(n, DataBox) else _command_label(n) for n in flow.nodes}
    return render_template(
        "provenance.html", place=place, is_repo=is_repo, upstream=upstream, downstream=downstream,
        staged=staged, flow=flow, labels=labels, replaced=replaced, show_command=show_command,
        drawing=lay_out({node: label.size for node, label in labels.items()}, flow.links, across=True),
        inputs=paging.page_of(upstream.inputs, "inputs"), steps=paging.page_of(steps, "steps"),
        outputs=paging.page_of(outputs, "outputs"),
    )  # fmt: skip


def _of_path(place: Place, head: Place) -> tuple[Provenance, Impact, Provenance | None]:
    """Like every page, it is about what is committed. The last is of a staged rewrite, if there is one."""
    upstream, staged = ask(Provenance, place, "provenance", recursive=True, steps=True), None
    if place.path and upstream.commit is None and is_committed(head):
        upstream, staged = ask(Provenance, head, "provenance", recursive=True, steps=True), upstream
    return upstream, ask(Impact, place, "impact", steps=True), staged


def _of_repo(ref: Place) -> tuple[Provenance, Impact, None]:
    """What the page's branch holds is judged there, and not on the branch where it was made."""
    repo = ref._replace(ref="")
    upstream = ask(Provenance, repo, "provenance", recursive=True, steps=True)
    downstream = ask(Impact, repo, "impact", steps=True)
    outdated = {one.path: one.state for one in ask(Stale, ref, "stale").outputs}
    states = {
        file.identity(): outdated.get(file.path)
        for file in downstream.outputs
        if file.repo == ref.repo and ref.ref in file.branches
    }

    def judged(file: F) -> F:
        return replace(file, stale=states[key] == "stale") if (key := file.identity()) in states else file

    def marked(steps: Sequence[StepAnswer]) -> tuple[StepAnswer, ...]:
        return tuple(replace(step, outputs=tuple(map(judged, step.outputs))) for step in steps)

    outputs = tuple(
        replace(judged(one), state=states.get(one.identity(), one.state)) for one in downstream.outputs
    )
    upstream = replace(upstream, steps=marked(upstream.steps or ()))
    return upstream, replace(downstream, outputs=outputs, steps=marked(downstream.steps or ())), None


def _replaced(outputs: Sequence[OutputFile]) -> set[Identity]:
    """Those that no branch holds any more, and that were made again."""
    current = {file.identity() for file in outputs if file.current}
    paths = {identity[:2] for identity in current}
    return {file.identity() for file in outputs if (file.repo, file.path) in paths} - current


def _without(steps: Sequence[StepAnswer], hidden: set[Identity]) -> list[StepAnswer]:
    """A hidden file stays where one that is shown was made from it, or the graph would fall apart."""
    while True:
        kept = [
            StepAnswer(step.runs, step.inputs, outputs)
            for step in steps
            if (outputs := tuple(file for file in step.outputs if file.identity() not in hidden))
        ]
        if not (needed := hidden & {file.identity() for step in kept for file in step.inputs}):
            return kept
        hidden = hidden - needed


def _joined(steps: list[StepAnswer]) -> list[StepAnswer]:
    """A step inside a directory is both upstream and downstream of it, and each side may list only part."""
    found: dict[Hashable, StepAnswer] = {}
    for step in steps:
        key = tuple(run.id for run in step.runs), frozenset(file.identity() for file in step.outputs)
        known = found.setdefault(key, step)
        if known is not step:
            inputs = {file.identity(): file for file in (*known.inputs, *step.inputs)}
            found[key] = StepAnswer(step.runs, tuple(inputs.values()), step.outputs)
    return list(found.values())


def _data_label(node: DataBox, subject: tuple[str, str]) -> Label:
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
    url = (
        link(view, at(node.repo, first.commit, node.path))
        if first.commit and not is_deleted(node.repo)
        else None
    )
    directory, _, name = path.removesuffix("/").rpartition("/")
    if len(path) > 36 and not node.is_folded and "/" in directory:
        path = f"…/{directory.rpartition('/')[2]}/{name}"
    tooltip = f"{node.repo}: {show_text(node.path)}"
    return Label("data subject" if is_subject else "data", shortened(path, 36), detail, mark, tooltip, url)


def _command_label(node: CommandBox) -> Label:
    runs = {run.id: run for step in node.steps for run in step.runs}
    first = next(iter(runs.values()), None)
    line = show_command(first.command if first else ())
    title = command_title(first.command if first else ()) or line
    detail = counted(len(runs), "run") if len(runs) != 1 or first is None else shortened(first.user, 20)
    return Label("command", f"$ {title}", detail, "", line, None)
