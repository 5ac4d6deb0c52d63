"""What the demo types. Commands run in its directory, where the lake is mounted on `mnt` if it can be."""

from typing import NamedTuple


class TourStep(NamedTuple):
    title: str
    commands: tuple[str, ...]


MOUNT = "lakefuse mount store mnt --state state"
_MAIN = "mnt/hr/@main"
_ENGINEERING = f"{_MAIN}/partitioned_data/department=Engineering"
_COMMIT = """echo '{{"message": "{}", "metadata": {{"source": "{}"}}}}' > mnt/hr/@{}/.lakefuse/commit"""


def steps(*, has_attr: bool, has_namespaces: bool) -> list[TourStep]:
    """Without `setfattr` and `getfattr`, the same actions and queries take their other spellings."""

    def merge(source: str, dest: str) -> str:
        if has_attr:
            return f"setfattr -n user.lakefuse.merge -v {source} mnt/hr/@{dest}"
        return f"echo {source} > mnt/hr/@{dest}/.lakefuse/merge"

    def ask(query: str, path: str) -> str:
        return (
            f"getfattr --only-values -n user.lakefuse.{query} {path}"
            if has_attr
            else f"lakefuse {query} {path}"
        )

    return [
        TourStep("Mount a lake. A repo is a directory, and so is each branch.", (
            MOUNT,
            "mkdir mnt/hr mnt/hr/@ingest1 mnt/hr/@ingest2 mnt/hr/@transformation",
        )),
        TourStep("Writes are staged. A control file commits them.", (
            "cp samples/Employees.csv mnt/hr/@ingest1/",
            "cat mnt/hr/@ingest1/.lakefuse/status",
            _COMMIT.format("Ingest employees", "hr-export", "ingest1"),
            "cp samples/Salaries.csv mnt/hr/@ingest2/",
            _COMMIT.format("Ingest salaries", "payroll", "ingest2"),
        )),
        TourStep("Merge both, transform them with any program, and promote the result.", (
            merge("ingest1", "transformation"),
            merge("ingest2", "transformation"),
            "python3 samples/repartition.py mnt/hr/@transformation",
            "echo 'Repartitioned by departments' > mnt/hr/@transformation/.lakefuse/commit",
            merge("transformation", "main"),
            f"ls {_MAIN} {_MAIN}/partitioned_data",
        )),
        TourStep("Blame names the commit that made a change. Every commit is a directory.", (
            ask("blame", _ENGINEERING),
            ask("blame", f"{_MAIN}/Employees.csv"),
            "ls mnt/hr/@transformation~1",
            "ls mnt/hr/history/main",
        )),
        TourStep("Nobody declared what the script read. The file system saw it.", (
            ask("provenance", f"{_ENGINEERING}/part-0.csv"),
        )),
        TourStep("Change one salary on a branch. Compare it, and blame the cell.", (
            "mkdir mnt/hr/@raise",
            "sed -i 's/^101,60000$/101,61000/' mnt/hr/@raise/Salaries.csv",
            "lakefuse commit mnt/hr/@raise -m 'Give 101 a raise'",
            *_the_raise("mnt/hr"),
        )),
        _row_merge("mnt/hr", "mkdir", "cp"),
        _integrity("mnt/hr"),
        TourStep("Pipelines turn each commit of sales into matching commits downstream.", (
            "mkdir mnt/sales",
            "cp samples/2026-*.csv mnt/sales/@main/",
            "lakefuse commit mnt/sales/@main -m 'Sales of the last quarter'",
            "lakefuse pipeline apply mnt samples/revenue.toml",
            "lakefuse pipeline apply mnt samples/margin.toml",
            "lakefuse flush mnt/sales/@main --run",
            "cat mnt/margin/@main/margin.csv",
        )),
        *_rebuilding(has_namespaces),
    ]  # fmt: skip


def _rebuilding(has_namespaces: bool) -> list[TourStep]:
    rebuilt = TourStep("Refresh runs just those steps again, on this branch alone.", (
        "lakefuse refresh --yes",
        "lakefuse commit -m 'Correct a label'",
        "lakefuse stale --check",
        "head ../@main/report.txt report.txt",
    ))  # fmt: skip
    planned = TourStep("Refresh would run those steps, but this machine allows no user namespaces.", (
        "lakefuse refresh --dry-run",
    ))  # fmt: skip
    return [
        TourStep("Five commands turn labels and 2,000 images into a model and a report, with no Makefile.", (
            "mkdir mnt/pets",
            "python3 samples/make_pets.py mnt/pets/@main",
            "cd mnt/pets/@main",
            *(f"python3 pets.py {step}" for step in ("features", "split", "train", "evaluate", "report")),
            "lakefuse commit -m 'Train a classifier'",
        )),
        TourStep("Correct one label on a branch. Stale names what that has put out of date, and why.", (
            "mkdir ../@fix",
            "cd ../@fix",
            "sed -i '/^0007/s/cat/dog/' labels.csv",
            "lakefuse stale",
        )),
        rebuilt if has_namespaces else planned,
    ]  # fmt: skip


def steps_with_no_mount() -> list[TourStep]:
    hr, main = "lakefuse://hr", "lakefuse://hr/@main"
    engineering = f"{main}/partitioned_data/department=Engineering"
    return [
        TourStep("This machine cannot mount, so paths start with lakefuse://. Make a repo and branches.", (
            f"lakefuse mkdir {hr} {hr}/@ingest1 {hr}/@ingest2 {hr}/@transformation",
        )),
        TourStep("Writes are staged, in the store, until they are committed.", (
            f"lakefuse cp samples/Employees.csv {hr}/@ingest1/",
            f"lakefuse status {hr}/@ingest1",
            f"lakefuse commit {hr}/@ingest1 -m 'Ingest employees' --meta source=hr-export",
            f"lakefuse cp samples/Salaries.csv {hr}/@ingest2/",
            f"lakefuse commit {hr}/@ingest2 -m 'Ingest salaries' --meta source=payroll",
        )),
        TourStep("Merge both, transform them in Python, and promote the result.", (
            f"lakefuse merge {hr}/@ingest1 {hr}/@transformation",
            f"lakefuse merge {hr}/@ingest2 {hr}/@transformation",
            f"python3 samples/repartition.py {hr}/@transformation",
            f"lakefuse commit {hr}/@transformation -m 'Repartitioned by departments'",
            f"lakefuse merge {hr}/@transformation {main}",
            f"lakefuse ls -r {main}",
        )),
        TourStep("Blame names the commit that made a change. Provenance names what the script read.", (
            f"lakefuse blame {engineering}",
            f"lakefuse provenance {engineering}/part-0.csv",
        )),
        TourStep("Change one salary on a branch. Compare it, and blame the cell.", (
            f"lakefuse mkdir {hr}/@raise",
            "sed 's/^101,60000$/101,61000/' samples/Salaries.csv > Salaries.csv",
            f"lakefuse cp Salaries.csv {hr}/@raise/",
            f"lakefuse commit {hr}/@raise -m 'Give 101 a raise'",
            *_the_raise(hr),
        )),
        _row_merge(hr, "lakefuse mkdir", "lakefuse cp"),
        _integrity(hr),
    ]  # fmt: skip


def _the_raise(hr: str) -> tuple[str, ...]:
    return (
        f"lakefuse merge {hr}/@raise {hr}/@main",
        f"lakefuse compare {hr}/@main~1/Salaries.csv {hr}/@main/Salaries.csv",
        f"lakefuse blame {hr}/@main/Salaries.csv --row id=101 --column salary",
        f"lakefuse impact {hr}/@main~1/Salaries.csv",
    )


def _row_merge(hr: str, mkdir: str, cp: str) -> TourStep:
    def edit(branch: str, change: str, message: str) -> tuple[str, ...]:
        return (
            f"sed '/^101,/{change}' samples/Employees.csv > Employees.csv",
            f"{cp} Employees.csv {hr}/@{branch}/",
            f"lakefuse commit {hr}/@{branch} -m '{message}'",
        )

    return TourStep("Two people change one row. A row merge keeps both changes, and who made each.", (
        f"{mkdir} {hr}/@birthday {hr}/@transfer",
        *edit("birthday", "s/,30,/,31,/", "101 is a year older"),
        *edit("transfer", "s/Engineering/Sales/", "Move 101 to Sales"),
        f"lakefuse merge {hr}/@birthday {hr}/@transfer --rows --key id",
        f"lakefuse compare {hr}/@main/Employees.csv {hr}/@transfer/Employees.csv",
        f"lakefuse blame {hr}/@transfer/Employees.csv --row id=101 --column age",
    ))  # fmt: skip


def _integrity(hr: str) -> TourStep:
    title = "Each dataset has a family tree. Its hash, kept outside the store, shows any tampering."
    commands = ("lineage", "anchor", "verify")
    return TourStep(title, tuple(f"lakefuse {name} {hr}/@main/Salaries.csv" for name in commands))


THINGS_TO_TRY_WITH_NO_MOUNT = {
    "lakefuse ui lakefuse://": "browse it all on a web page",
    "lakefuse cat lakefuse://hr/@main~1/Salaries.csv": "the data as it was",
    "lakefuse rollback lakefuse://hr/@main~1 lakefuse://hr/@main": "take the raise back",
}
THINGS_TO_TRY = {
    "lakefuse ui mnt": "browse it all on a web page",
    "ls -l mnt/hr/history/main": "each link leads to the data as it was",
    "lakefuse provenance mnt/margin/@main/margin.csv --recursive": "back to the raw data",
    f"lakefuse rollback {_MAIN}~1 {_MAIN}": "take the raise back",
    "lakefuse unmount mnt": "when you are done",
}
