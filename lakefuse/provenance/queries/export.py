"""A provenance graph for Graphviz, and as OpenLineage events."""

import posixpath
import uuid
from collections.abc import Sequence
from importlib.metadata import version

from lakefuse.names import show_text
from lakefuse.provenance.queries.answers import FileAnswer, RunAnswer, StepAnswer
from lakefuse.provenance.queries.rendering import show_step

_SPEC = "https://openlineage.io/spec/"
_CORE = _SPEC + "2-0-2/OpenLineage.json#/$defs/"
_VERSION_FACET = _SPEC + "facets/1-0-1/DatasetVersionDatasetFacet.json#/$defs/DatasetVersionDatasetFacet"
_RUN_IDS = uuid.UUID("6d1d1f0e-5b0c-4c59-9a0f-3c6f6b1e8a42")


def to_dot(steps: Sequence[StepAnswer]) -> str:
    files: dict[tuple[str, str, str | None], FileAnswer] = {}
    for file in (file for step in steps for file in (*step.inputs, *step.outputs)):
        if file.stale or file.identity() not in files:
            files[file.identity()] = file
    names = {identity: f"file{number}" for number, identity in enumerate(files)}
    lines = ["digraph provenance {", "  rankdir=LR;", "  node [shape=note];"]
    for identity, file in files.items():
        label = _label(f"{file.repo}/{file.path}", file.commit[:8] if file.commit else "not committed")
        lines.append(f"  {names[identity]} [label={label}{', color=red' if file.stale else ''}];")
    for number, step in enumerate(steps):
        label = _label(show_step(step, limit=80))
        lines.append(f"  run{number} [shape=box, style=rounded, label={label}];")
        for found in step.inputs:
            style = " [style=dashed]" if found.via == "job" else ""
            lines.append(f"  {names[found.identity()]} -> run{number}{style};")
        lines += [f"  run{number} -> {names[file.identity()]};" for file in step.outputs]
    return "\n".join([*lines, "}", ""])


def _label(*lines: str) -> str:
    escaped = (
        show_text(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'


def to_openlineage(steps: Sequence[StepAnswer], lake: str) -> list[dict[str, object]]:
    """A START and a COMPLETE event for each step, in order. Exporting again gives the same run ids."""
    producer = f"urn:lakefuse:{version('lakefuse')}"
    namespace = f"lakefuse://{lake}"
    runs: dict[str, tuple[RunAnswer, dict[FileAnswer, None], dict[FileAnswer, None]]] = {}
    for step in steps:
        run = max(step.runs, key=lambda run: (run.ended, run.id))
        _, inputs, outputs = runs.setdefault(run.id, (run, {}, {}))
        inputs.update(dict.fromkeys(map(_bare, step.inputs)))
        outputs.update(dict.fromkeys(map(_bare, step.outputs)))

    def dataset(file: FileAnswer) -> dict[str, object]:
        facet = {"_producer": producer, "_schemaURL": _VERSION_FACET, "datasetVersion": file.commit}
        name = show_text(f"{file.repo}/{file.path}")
        return {"namespace": namespace, "name": name, "facets": {"version": facet} if file.commit else {}}

    return [
        {
            "eventType": kind,
            "eventTime": time,
            "producer": producer,
            "schemaURL": _CORE + "RunEvent",
            "run": {
                "runId": str(uuid.uuid5(_RUN_IDS, run.id)),
                "facets": {"lakefuse_run": _facet(run, producer)},
            },
            "job": {"namespace": namespace, "name": _job_name(run)},
            "inputs": [dataset(file) for file in inputs],
            "outputs": [dataset(file) for file in outputs],
        }
        for run, inputs, outputs in sorted(runs.values(), key=lambda item: item[0].ended)
        for kind, time in (("START", run.started), ("COMPLETE", run.ended))
    ]


def _bare(file: FileAnswer) -> FileAnswer:
    return FileAnswer(file.repo, file.commit, file.path, file.content_id, False)


def _facet(run: RunAnswer, producer: str) -> dict[str, object]:
    return {
        "_producer": producer,
        "_schemaURL": _CORE + "RunFacet",
        "command": list(run.command),
        "user": run.user,
        "host": run.host,
        "startedAt": run.started,
        "codeVersion": run.code_version,
        "codeDirty": run.code_dirty,
    }


def _job_name(run: RunAnswer) -> str:
    """The program, with its script if it has one, so that runs of the same code belong to one job."""
    words = [posixpath.basename(word) for word in run.command[:2]]
    keep = 2 if words[1:] and words[1].endswith((".py", ".R", ".sh", ".jl", ".js", ".sql")) else 1
    return show_text(" ".join(words[:keep])) or "unknown"
