"""A branch's outputs that are out of date, and the steps with which `refresh` would rebuild them."""

from collections.abc import Hashable
from typing import NamedTuple

from flask import Blueprint, render_template

from lakefuse.folding import fold
from lakefuse.names import show_text
from lakefuse.provenance.queries.stale_answers import Because, Stale
from lakefuse.provenance.rerun.messages import PlannedStep, RefreshPlan
from lakefuse.session import Place, ask
from lakefuse.units import counted
from lakefuse.web.addresses import at, in_a_ref, link
from lakefuse.web.drawing.layout import Drawing, Label, lay_out
from lakefuse.web.queries import refs_of
from lakefuse.web.text import shortened
from lakefuse.web.waiting import Pending

pages = Blueprint("stale", __name__)

_STEPS_DRAWN = 20
_CAUSES_DRAWN = 3
"""For each step. The last stands for all the rest."""


class PlanGraph(NamedTuple):
    labels: dict[Hashable, Label]
    drawing: Drawing[Hashable]
    left_out: int


@pages.get("/stale/<place:place>")
def stale(place: Place) -> str:
    place = in_a_ref(place)
    is_branch = any(ref.name == place.ref and ref.kind == "branch" for ref in refs_of(place.repo))

    def judge() -> tuple[Stale, RefreshPlan | None]:
        found = ask(Stale, place, "stale")
        return found, ask(RefreshPlan, place, "refresh_plan") if found.outputs and is_branch else None

    found, plan = Pending(place, judge).answer() or (None, None)
    graph = _graph(place, found, plan) if found and plan and plan.steps else None
    return render_template("stale.html", place=place, found=found, plan=plan, graph=graph, fold=fold)


def _graph(place: Place, found: Stale, plan: RefreshPlan) -> PlanGraph:
    """What changed leads to each step, and its outputs lead to the steps that need them."""
    causes = {output.path: output.because for output in found.outputs}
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
        labels[number] = Label("command", f"$ {shortened(text, 34)}", f"step {number + 1}", "", text, None)
        labels[number, "outputs"] = _outputs_label(place, step)
        links += [*(((earlier, "outputs"), number) for earlier in step.needs), (number, (number, "outputs"))]
    drawing = lay_out({node: label.size for node, label in labels.items()}, links, across=False)
    return PlanGraph(labels, drawing, max(len(plan.steps) - _STEPS_DRAWN, 0))


def _cause_label(place: Place, causes: tuple[Because, ...]) -> Label:
    first, path = causes[0], show_text(causes[0].path or ".")
    where = "outside the lake" if first.repo is None else first.repo
    detail = f"and {len(causes) - 1:,} more" if causes[1:] else shortened(where, 24)
    url = link("commits.blame", at(place.repo, place.ref, first.path)) if first.repo == place.repo else None
    return Label("data", shortened(path, 34), detail, first.change, f"{where}: {path}", url)


def _outputs_label(place: Place, step: PlannedStep) -> Label:
    first = (step.outdated or step.outputs)[0]
    detail = f"and {counted(len(step.outputs) - 1, 'more output')}" if step.outputs[1:] else "output"
    url = link("provenance.provenance", at(place.repo, place.ref, first))
    return Label("data stale", shortened(show_text(first), 34), detail, "", show_text(first), url)
