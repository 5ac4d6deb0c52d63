"""A proof's story, for a person."""

from collections.abc import Iterator, Sequence

from lakefuse.names import login_of, show_text, title_of
from lakefuse.proof.statement import ABSENCES, Story, StoryCommit, StoryFile
from lakefuse.provenance.queries.rendering import show_run
from lakefuse.units import counted

_FILES_SHOWN = 10
_RUNS_SHOWN = 5
_STEPS_SHOWN = 100
_VERBS = {"merge": "merged", "squash": "merged", "cherry_pick": "picked"}


def tell(story: Story) -> str:
    return "\n".join(map(show_text, _StoryText(story).lines()))


def _more(items: Sequence[object], shown: int, noun: str) -> list[str]:
    return [f"and {counted(len(items) - shown, f'more {noun}')}, which --json lists"] if items[shown:] else []


def _name(file: StoryFile) -> str:
    return f"{file.repo}/@{file.commit[:8]}/{file.path}" if file.commit else f"{file.repo}: {file.path}"


class _StoryText:
    def __init__(self, story: Story) -> None:
        self._story = story
        self._commits = {(one.repo, one.commit): one for one in story.commits}
        self._makers = {at: n for n, step in reversed([*enumerate(story.steps, 1)]) for at in step.outputs}
        self._told: set[int] = set()

    def lines(self) -> Iterator[str]:
        story = self._story
        yield f"Result: {story.repo}/@{story.ref}/{story.path}".removesuffix("/.")
        yield f"  commit   {story.commit}"
        yield f"  signed   by {story.attested_by}, {story.attested_at[:19]}Z"
        if anchor := story.anchor:
            yield f"  anchor   {anchor.address}, {anchor.time}"
            yield f"           {anchor.claim['tree']}"
        yield from self._files("file", range(story.results))
        for number, step in enumerate(story.steps[:_STEPS_SHOWN], 1):
            yield ""
            names = ", ".join(_name(story.files[at]) for at in step.outputs[:3])
            more = f" and {len(step.outputs) - 3:,} more" if step.outputs[3:] else ""
            yield f"Step {number}: {names}{more}"
            yield from (f"  {line}" for run in step.runs[:_RUNS_SHOWN] for line in show_run(run))
            yield from (f"  made by  {line}" for line in _more(step.runs, _RUNS_SHOWN, "command"))
            yield from self._files("from", step.inputs) if step.inputs else ["  from     nothing in the lake"]
        yield from _more(story.steps, _STEPS_SHOWN, "step")
        yield ""
        yield "What the record may lack:"
        yield from (f"  - {gap.message}" for gap in story.gaps)

    def _files(self, label: str, places: Sequence[int]) -> Iterator[str]:
        # One whose bytes are gone is the one that a reader must not miss.
        for at in sorted(places, key=lambda at: not self._story.files[at].absent)[:_FILES_SHOWN]:
            file, maker = self._story.files[at], self._makers.get(at)
            origin = f"made in step {maker}" if maker else "no record of how it was made"
            yield f"  {label:<9}{_name(file)}  ({origin})"
            if at not in self._told:
                self._told.add(at)
                yield f"    sha256     {f'none: {ABSENCES[file.absent]}' if file.absent else file.sha256}"
                for commit in file.commits:
                    yield from _commit_lines(self._commits[file.repo, commit])
        yield from (f"  {label:<9}{line}" for line in _more(places, _FILES_SHOWN, "file"))


def _commit_lines(commit: StoryCommit) -> Iterator[str]:
    typed = "" if commit.author == login_of(commit.committer) else f" (author: {commit.author})"
    yield (
        f"    {_VERBS.get(commit.action, 'committed'):<11}{commit.commit[:8]} on {commit.branch} "
        f"by {commit.committer}{typed}, {commit.time[:19]}Z: {title_of(commit.message)}"
    )
    if commit.checks:
        yield f"    passed     {', '.join(commit.checks)}"
