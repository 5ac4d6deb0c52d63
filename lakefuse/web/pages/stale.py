"""A branch's outputs that are out of date, and the steps with which `refresh` would rebuild them."""

import posixpath
import shlex
from collections.abc import Hashable
from typing import NamedTuple

from flask import Blueprint, render_template

from lakefuse.errors import LakeError, ReadOnly
from lakefuse.folding import fold
from lakefuse.names import shortened, show_text
from lakefuse.provenance.queries.stale_answers import ChangedInput, Stale
from lakefuse.provenance.rerun.messages import PlannedStep, RefreshPlan
from lakefuse.session import Place, ask
from lakefuse.units import counted
from lakefuse.web.addresses import at, in_a_ref, link
from lakefuse.web.drawing.layout import Drawing, Label, lay_out
from lakefuse.web.queries import refs_of
from lakefuse.web.text import command_title
from lakefuse.web.waiting import Pending

pages = Blueprint("stale", __name__)

_STEPS_DRAWN = 20
_CAUSES_DRAWN = 3
"""For each step. The last stands for all the rest."""

Causes = dict[str, tuple[ChangedInput, ...]]


class PlanGraph(NamedTuple):
    labels: dict[Hashable, Label]
    drawing: Drawing[Hashable]
    left_out: int


@pages.get("/stale/<place:place>")
def stale(place: Place) -> str:
    place = in_a_ref(place)
    is_branch = any(ref.name == place.ref and ref.kind == "branch" for ref in refs_of(place.repo))

    judged = Pending(place, lambda: _judge(place, is_branch)).answer()
    found, plan, refusal, causes = judged or (None, None, None, {})
    graph = _graph(place, causes, plan) if plan and plan.steps else None
    return render_template(
        "stale.html", place=place, found=found, plan=plan, refusal=refusal, graph=graph, fold=fold
    )


def _judge(place: Place, is_branch: bool) -> tuple[Stale, RefreshPlan | None, ReadOnly | None, Causes]:
    """With the plan comes why `refresh` would refuse this branch, if it would."""
    found = ask(Stale, place, "stale")
    if not (found.outputs and is_branch):
        return found, None, None, {}
    try:
        plan, refusal = ask(RefreshPlan, place, "refresh_plan", to_run=True), None
    except LakeError as error:
        plan, refusal = (
            ask(RefreshPlan, place, "refresh_plan"),
            error if isinstance(error, ReadOnly) else None,
        )
    # The plan for a path has the steps upstream of it too.
    everything = ask(Stale, place.whole_ref, "stale") if place.path else found
    return found, plan, refusal, {output.path: output.because for output in everything.outputs}


def _graph(place: Place, causes: Causes, plan: RefreshPlan) -> PlanGraph:
    """What changed leads to each step, and its outputs lead to the steps that need them."""
    labels: dict[Hashable, Label] = {}
    links: list[tuple[Hashable, Hashable]] = []
    for number, step in enumerate(plan.steps[:_STEPS_DRAWN]):
        every = (cause for path in step.outdated for cause in causes.get(path, ()) if cause.change != "stale")
        changed = list(dict.fromkeys(every))
        groups = [(cause,) for cause in changed[: _CAUSES_DRAWN - 1]] + [tuple(changed[_CAUSES_DRAWN - 1 :])]
        for group in filter(None, groups):
            labels[group] = _cause_label(place, group)
            links.append((group, number))
        text = step.command.text
        labels[number] = Label("command", f"$ {_title(text)}", f"step {number + 1}", "", text, None)
        labels[number, "outputs"] = _outputs_label(place, step)
        links += [*(((earlier, "outputs"), number) for earlier in step.needs), (number, (number, "outputs"))]
    drawing = lay_out({node: label.size for node, label in labels.items()}, links, across=False)
    return PlanGraph(labels, drawing, max(len(plan.steps) - _STEPS_DRAWN, 0))


def _title(script: str) -> str:
    try:
        return command_title(shlex.split(script))
    except ValueError:
        return command_title(["sh", "-c", script])


def _cause_label(place: Place, causes: tuple[ChangedInput, ...]) -> Label:
    first, path = causes[0], show_text(causes[0].path or ".")
    where = "outside the lake" if first.repo is None else first.repo
    detail = f"and {len(causes) - 1:,} more" if causes[1:] else shortened(where, 24)
    url = link("commits.blame", at(place.repo, place.ref, first.path)) if first.repo == place.repo else None
    return Label("data", shortened(path, 34), detail, first.change, f"{where}: {path}", url)


def _outputs_label(place: Place, step: PlannedStep) -> Label:
    """Outputs that share a directory are named by it."""
    paths = step.outputs or step.outdated
    path, detail = posixpath.commonpath(paths), counted(len(paths), "output")
    title = show_text(f"{path}/" if path and paths[1:] else paths[0])
    url = link("provenance.provenance", at(place.repo, place.ref, path or paths[0]))
    detail = detail if path else f"and {len(paths) - 1:,} more"
    return Label("data stale", shortened(title, 34), detail, "", title, url)
