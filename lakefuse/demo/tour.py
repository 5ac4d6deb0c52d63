"""What the demo types. Commands run in its directory, where the lake is mounted on `mnt`."""

from typing import NamedTuple


class TourStep(NamedTuple):
    title: str
    commands: tuple[str, ...]


_MAIN = "mnt/hr/@main"
_ENGINEERING = f"{_MAIN}/partitioned_data/department=Engineering"
_COMMIT = """echo '{{"message": "{}", "metadata": {{"source": "{}"}}}}' > mnt/hr/@{}/.lakefuse/commit"""


def steps(*, has_attr: bool) -> list[TourStep]:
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
            "lakefuse mount store mnt --state state",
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
            f"lakefuse merge mnt/hr/@raise {_MAIN}",
            f"lakefuse compare {_MAIN}~1/Salaries.csv {_MAIN}/Salaries.csv",
            f"lakefuse blame {_MAIN}/Salaries.csv --row id=101 --column salary",
            f"lakefuse impact {_MAIN}~1/Salaries.csv",
        )),
        TourStep("Each dataset has a family tree. Its hash, kept outside the store, shows any tampering.", (
            f"lakefuse lineage {_MAIN}/Salaries.csv",
            f"lakefuse anchor {_MAIN}/Salaries.csv",
            f"lakefuse verify {_MAIN}/Salaries.csv",
        )),
        TourStep("Pipelines turn each commit of sales into matching commits downstream.", (
            "mkdir mnt/sales",
            "cp samples/2026-*.csv mnt/sales/@main/",
            "lakefuse commit mnt/sales/@main -m 'Sales of the last quarter'",
            "lakefuse pipeline apply mnt samples/revenue.toml",
            "lakefuse pipeline apply mnt samples/margin.toml",
            "lakefuse flush mnt/sales/@main --run",
            "cat mnt/margin/@main/margin.csv",
        )),
    ]  # fmt: skip


THINGS_TO_TRY = {
    "lakefuse ui mnt": "browse it all on a web page",
    "ls -l mnt/hr/history/main": "each link leads to the data as it was",
    "lakefuse provenance mnt/margin/@main/margin.csv --recursive": "back to the raw data",
    f"lakefuse rollback {_MAIN}~1 {_MAIN}": "take the raise back",
    "lakefuse unmount mnt": "when you are done",
}
