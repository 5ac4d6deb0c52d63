"""The plain forms of the answers, for people."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from lakefuse.names import show_text
from lakefuse.provenance.queries.answers import FileAnswer, Impact, InputFile, Provenance, RunAnswer, Step

_RUNS_SHOWN = 10


def show_command(command: Sequence[str], limit: int = 400) -> str:
    line = show_text(shlex.join(command)) or "(unknown program)"
    return line if len(line) <= limit else line[: limit - 1] + "…"


def show_step(step: Step, limit: int = 400) -> str:
    more = f"  (and {len(step.runs) - 1:,} more of the same job)" if step.runs[1:] else ""
    return show_command(step.runs[0].command, limit) + more


def _show_file(file: FileAnswer) -> str:
    place = f"{file.repo}/@{file.commit[:12]}/{file.path}" if file.commit else f"{file.repo}: {file.path}"
    return show_text(place)


def _show_input(file: InputFile) -> str:
    marks = {
        "read by a relative": file.via == "job",
        "not committed": file.commit is None,
        "has changed since": file.stale,
    }
    return _show_file(file) + _remarks(marks)


def _remarks(marks: dict[str, bool]) -> str:
    said = ", ".join(remark for remark, holds in marks.items() if holds)
    return f"  ({said})" if said else ""


def _show_run(run: RunAnswer) -> Iterator[str]:
    yield f"made by  {show_command(run.command)}"
    if run.job_command and run.job_command != shlex.join(run.command):
        yield f"  job    {show_text(run.job_command)[:400]}"
    place = f" in {run.directory}" if run.directory else ""
    yield show_text(f"  run    by {run.user}@{run.host}{place}, {run.started} to {run.ended}")
    if run.code_version:
        yield f"  code   {show_text(run.code_version)}{' (dirty)' if run.code_dirty else ''}"


def _heading(answer: Provenance | Impact) -> str:
    return show_text(answer.repo if answer.level in ("repo", "commit") else f"{answer.repo}: {answer.path}")


def show_provenance(answer: Provenance) -> str:
    when = "" if answer.level == "repo" else f" at {answer.commit[:12]}" if answer.commit else " (staged)"
    lines = [_heading(answer) + when]
    if answer.level == "repo":
        lines += [f"from     {show_text(repo)}" for repo in answer.repos] or ["from     no other repo"]
    elif answer.steps:
        lines += _tree(answer.steps)
    else:
        lines += [line for run in answer.runs[:_RUNS_SHOWN] for line in _show_run(run)]
        if more := len(answer.runs[_RUNS_SHOWN:]):
            lines.append(f"made by  {more:,} more, which --json lists")
        lines += [f"from     {_show_input(file)}" for file in answer.inputs]
        if answer.level == "commit":
            lines += [show_text(f"commit   {name.repo}/@{name.commit[:12]}") for name in answer.commits]
    if answer.level != "repo" and answer.complete and not answer.inputs and not answer.commits:
        lines.append("from     nothing in this lake")
    lines += [f"incomplete: {reason.message}" for reason in answer.reasons]
    return "\n".join(lines) + "\n"


def _tree(steps: Sequence[Step]) -> Iterator[str]:
    makers: defaultdict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        for file in step.outputs:
            makers[file.identity()].append(number)
    drawn: set[int] = set()
    for root in range(len(steps)):
        stack: list[tuple[int | InputFile, str, bool]] = [] if root in drawn else [(root, "", True)]
        while stack:
            item, indent, last = stack.pop()
            below: list[int | InputFile]
            if isinstance(item, int):
                again = item in drawn and bool(steps[item].inputs)
                label = "$ " + show_step(steps[item]) + ("  (as above)" if again else "")
                below = [] if again else [*steps[item].inputs]
                drawn.add(item)
            else:
                label, below = _show_input(item), [*makers[item.identity()]]
            yield f"{indent}{'└── ' if last else '├── '}{label}"
            deeper = indent + ("    " if last else "│   ")
            stack += [(child, deeper, at == 0) for at, child in enumerate(reversed(below))]


def show_impact(answer: Impact) -> str:
    lines = [_heading(answer)]
    if answer.level == "repo":
        lines += [f"feeds  {show_text(repo)}" for repo in answer.repos]
    else:
        for file in answer.outputs:
            marks = {
                "stale": file.stale,
                "staged": file.commit is None,
                "since replaced": not file.current,
                "indirectly": file.depth > 1,
            }
            lines.append(f"feeds  {_show_file(file)}{_remarks(marks)}")
    if answer.hidden:
        lines.append(f"access rules hide {answer.hidden} more from you")
    elif len(lines) == 1:
        lines.append(
            "no other repo was made from it" if answer.level == "repo" else "nothing was made from it"
        )
    return "\n".join(lines) + "\n"
