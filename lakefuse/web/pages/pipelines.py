"""The graph of repos that pipelines join, and each pipeline's jobs and logs."""

from flask import Blueprint, render_template

from lakefuse.errors import AccessDenied, NotFound
from lakefuse.pipelines.views import Logs, Pipelines
from lakefuse.session import Place, ask
from lakefuse.web import paging
from lakefuse.web.addresses import at
from lakefuse.web.drawing.layout import lay_out

pages = Blueprint("pipelines", __name__)


@pages.get("/pipelines")
def overview() -> str:
    found = ask(Pipelines, at(), "pipeline_list", jobs=5)
    links = [(source.repo, one.name) for one in found.pipelines for source in one.inputs]
    repos = [*(source for source, _ in links), *(one.name for one in found.pipelines)]
    drawing = lay_out(
        {name: (max(150, 52 + 8 * min(len(name), 28)), 54) for name in repos}, links, across=True
    )
    pipelines = {one.name: one for one in found.pipelines}
    return render_template("pipelines.html", pipelines=pipelines, workers=found.workers, drawing=drawing)


@pages.get("/pipelines/<place:place>")
def pipeline(place: Place) -> str:
    """The offset pages the jobs, and `run` the chosen job's runs."""
    found = ask(Pipelines, at(), "pipeline_list", jobs=paging.offset() + paging.SIZE)
    one = next((one for one in found.pipelines if one.name == place.repo), None)
    if one is None:
        raise NotFound(f"there is no pipeline {place.repo!r}", hint="the pipelines page lists them")
    page = paging.part_of(one.jobs[paging.offset() :], one.jobs[0].job if one.jobs else 0)
    logs, runs, refusal = None, None, None
    try:
        if one.jobs:
            logs = ask(Logs, at(), "pipeline_logs", name=one.name, job=paging.number("job") or None)
            runs = paging.page_of(sorted(logs.runs, key=lambda run: not run.reason), "run")
    except AccessDenied as error:
        refusal = error
    return render_template(
        "pipeline.html", pipeline=one, workers=found.workers, page=page, logs=logs, runs=runs, refusal=refusal
    )
