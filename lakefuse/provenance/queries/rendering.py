"""The plain forms of the answers, for people."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from lakefuse.folding import LINES, folded
from lakefuse.names import clipped, show_text
from lakefuse.provenance.queries.answers import (
    FileAnswer,
    HashedFile,
    Impact,
    InputFile,
    LookupAnswer,
    OutputFile,
    Provenance,
    RunAnswer,
    StepAnswer,
)
from lakefuse.units import counted

F = TypeVar("F", bound=FileAnswer)
_Branch = int | tuple[str, list[int]]
"""In the tree: a step, or a line of inputs with the steps that made them."""

_RUNS_SHOWN = 10
_STEPS_SHOWN = 5
_COMMAND_LENGTH = 160


def show_command(command: Sequence[str], limit: int | None = 400) -> str:
    return clipped(show_text(shlex.join(command)), limit) or "(unknown program)"


def show_step(step: StepAnswer, limit: int | None) -> str:
    more = f"  (and {len(step.runs) - 1:,} more of the same job)" if step.runs[1:] else ""
    return show_command(step.runs[0].command, limit) + more


def show_version(run: RunAnswer) -> str:
    """Of the git checkout. Empty if there was none."""
    marks = {"dirty": bool(run.code_dirty), "uncertain: it changed as the command ran": run.code_uncertain}
    if run.code_version is None and not run.code_uncertain:
        return ""
    return show_text(run.code_version or "unknown") + _remarks(marks)


def _remarks(marks: dict[str, bool]) -> str:
    said = ", ".join(remark for remark, holds in marks.items() if holds)
    return f"  ({said})" if said else ""


def _show_hashed(file: HashedFile) -> str:
    return show_text(file.path + (f"  {file.hash[:19]}" if file.hash else ""))


def show_run(run: RunAnswer, limit: int | None = 400) -> Iterator[str]:
    yield f"made by  {show_command(run.command, limit)}"
    if run.job_command and run.job_command != shlex.join(run.command):
        yield f"  job    {clipped(show_text(run.job_command), limit)}"
    place = f" in {run.directory}" if run.directory else ""
    yield show_text(f"  run    by {run.user}@{run.host}{place}, {run.started} to {run.ended}")
    if version := show_version(run):
        yield f"  code   {version}"
    if run.script:
        yield f"  script {_show_hashed(run.script)}"
    if run.interpreter:
        lock = f", with {_show_hashed(run.lock_file)}" if run.lock_file else ""
        yield f"  using  {show_text(run.interpreter)}{lock}"
    yield from (f"  input  {_show_hashed(file)}" for file in run.outside_inputs if file != run.script)


def _grouped(
    files: Iterable[F], label: Callable[[F], tuple[str, str]], lines: int | None
) -> Iterator[tuple[str, list[F]]]:
    """Lines, each with its files. `label` gives what stands before and after a file's path."""
    groups: defaultdict[tuple[str, str], dict[str, list[F]]] = defaultdict(dict)
    for file in files:
        groups[label(file)].setdefault(file.path, []).append(file)
    share = lines and max(lines // len(groups or [0]), 1)
    for (before, after), by_path in groups.items():
        for line, paths in folded(by_path, share):
            yield show_text(before) + line + after, [file for path in paths for file in by_path[path]]


def _at(file: FileAnswer) -> str:
    return f"{file.repo}/@{file.commit[:12]}/" if file.commit else f"{file.repo}: "


def _inputs(files: Sequence[InputFile], lines: int | None) -> Iterator[tuple[str, list[InputFile]]]:
    has_many_commits = lines is not None and len({file.commit for file in files}) > lines

    def label(file: InputFile) -> tuple[str, str]:
        marks = {
            "read by a relative": file.via == "job",
            "not committed": file.commit is None,
            "has changed since": file.stale,
        }
        return f"{file.repo}: " if has_many_commits else _at(file), _remarks(marks)

    return _grouped(files, label, lines)


def _lookups(lookups: Sequence[LookupAnswer], lines: int | None) -> Iterator[str]:
    shown = sorted(lookups, key=lambda one: not one.stale)[: lines and _STEPS_SHOWN]
    for one in shown:
        said = "listed  " if one.kind == "listing" else "followed"
        yield f"{said} {show_text(f'{one.repo}: {one.path}')}" + _remarks({"has changed since": one.stale})
    if more := len(lookups) - len(shown):
        yield f"listed   or followed {more:,} more, which --all lists"


def _heading(answer: Provenance | Impact) -> str:
    return show_text(answer.repo if answer.level in ("repo", "commit") else f"{answer.repo}: {answer.path}")


def show_provenance(answer: Provenance, lines: int | None = LINES) -> str:
    """`lines` is about how many a list of files may take. None lists everything."""
    when = "" if answer.level == "repo" else f" at {answer.commit[:12]}" if answer.commit else " (staged)"
    shown = [_heading(answer) + when]
    if answer.level == "repo":
        shown += [f"from     {show_text(repo)}" for repo in answer.repos] or ["from     no other repo"]
    elif answer.steps:
        shown += _tree(answer.steps, lines)
    else:
        runs = answer.runs[: lines and _RUNS_SHOWN]
        shown += [line for run in runs for line in show_run(run, lines and _COMMAND_LENGTH)]
        if more := len(answer.runs) - len(runs):
            shown.append(f"made by  {more:,} more, which --all lists")
        shown += [f"from     {line}" for line, _ in _inputs(answer.inputs, lines)]
        if answer.level == "commit":
            shown += [show_text(f"commit   {name.repo}/@{name.commit[:12]}") for name in answer.commits]
    if answer.level != "repo":
        shown += _lookups(answer.lookups, lines)
        if answer.complete and not (answer.inputs or answer.commits or answer.lookups):
            shown.append("from     nothing in this lake")
        if answer.state:
            shown.append(f"state    {answer.state}: `lakefuse stale` says why")
    shown += [f"incomplete: {reason.message}" for reason in answer.reasons]
    if answer.complete and answer.runs:
        shown.append("This covers reads through the lake. Declare other inputs with `lakefuse run --input`.")
    return "\n".join(shown) + "\n"


def _tree(steps: Sequence[StepAnswer], lines: int | None) -> Iterator[str]:
    makers: defaultdict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        for file in step.outputs:
            makers[file.identity()].append(number)
    below_another = {number for step in steps for file in step.inputs for number in makers[file.identity()]}
    drawn: set[int] = set()

    def at_most(numbers: list[int]) -> list[_Branch]:
        shown = numbers[: lines and _STEPS_SHOWN]
        more = f"and {counted(len(numbers) - len(shown), 'more step')}, which --all lists"
        return [*shown, *([(more, [])] if numbers[len(shown) :] else [])]

    roots = [number for number in range(len(steps)) if not number or number not in below_another]
    stack: list[tuple[_Branch, str, bool]] = [(root, "", True) for root in reversed(at_most(roots))]
    while stack:
        item, indent, last = stack.pop()
        below: list[_Branch] = []
        if isinstance(item, int):
            again = item in drawn and bool(steps[item].inputs)
            label = (
                "$ " + show_step(steps[item], lines and _COMMAND_LENGTH) + ("  (as above)" if again else "")
            )
            drawn.add(item)
            for line, files in () if again else _inputs(steps[item].inputs, lines and lines // 2):
                numbers = (number for file in files for number in makers[file.identity()])
                below.append((line, list(dict.fromkeys(numbers))))
        else:
            label, below = item[0], at_most(item[1])
        yield f"{indent}{'└── ' if last else '├── '}{label}"
        deeper = indent + ("    " if last else "│   ")
        stack += [(child, deeper, at == 0) for at, child in enumerate(reversed(below))]


def _output_label(file: OutputFile) -> tuple[str, str]:
    branches = file.branches
    marks = {
        "stale": file.stale,
        "maybe stale": file.state == "maybe",
        "staged": file.commit is None,
        "since replaced": not file.current,
        "indirectly": file.depth > 1,
        f"also on {', '.join(map(show_text, branches[1:4]))}": bool(branches[1:]),
        f"and on {len(branches) - 4:,} more": bool(branches[4:]),
    }
    return f"{file.repo}/@{branches[0]}/" if branches else _at(file), _remarks(marks)


def show_impact(answer: Impact, lines: int | None = LINES) -> str:
    shown = [_heading(answer)]
    if answer.level == "repo":
        shown += [f"feeds  {show_text(repo)}" for repo in answer.repos]
    else:
        current = (file for file in answer.outputs if file.current)
        shown += [f"feeds  {line}" for line, _ in _grouped(current, _output_label, lines)]
        replaced = [file for file in answer.outputs if not file.current]
        label = _output_label
        if lines is not None and len({file.commit for file in replaced}) > _STEPS_SHOWN:
            label = lambda file: (f"{file.repo}: ", "  (earlier versions, since replaced)")  # noqa: E731
        shown += [f"fed    {line}" for line, _ in _grouped(replaced, label, lines)]
    if answer.hidden:
        shown.append(f"access rules hide {answer.hidden} more from you")
    elif len(shown) == 1:
        subject = "no other repo" if answer.level == "repo" else "nothing"
        shown.append(f"{subject} was made from it")
    return "\n".join(shown) + "\n"
