"""A step that `refresh` runs may ask questions and write files, but must leave every ref where it is."""

from lakefuse.errors import ReadOnly
from lakefuse.operations.call import Call
from lakefuse.operations.results import ActionResult
from lakefuse.operations.table import Operation
from lakefuse.platform.processes import starting_environment
from lakefuse.provenance.records.instructions import STEP_VARIABLE
from lakefuse.staging.scratch import Scratch

_ONLY_ASKING = {
    "audit", "browse", "canonical", "daemon", "diff", "evidence", "file_ids", "impact", "input_evidence",
    "merge_base", "path_graph", "prefetch", "refs", "require_writable", "standings", "statement",
    "table_settings", "usage", "versions", "watch",
}  # fmt: skip


def confine(call: Call, operation: Operation) -> ActionResult | None:
    """Gives a result if that is to stand for the operation's. A question about a copy goes to its branch."""
    scratches = call.lake.staging.scratches
    copy = call.view if isinstance(call.view, Scratch) else scratches.get(call.ref)
    if copy is not None:
        call.ref, call.view = copy.name, None
        if operation.name == "commit":
            return ActionResult(True, None, "refresh leaves the outputs staged", commit=copy.base.hex())
    may_change = operation.kind != "query" and operation.name not in _ONLY_ASKING
    if may_change and (copy or (scratches and _is_a_step(call.caller.pid))):
        raise ReadOnly(f"a step that refresh runs cannot {operation.name}", hint="do that after the refresh")
    return None


def _is_a_step(pid: int) -> bool:
    return STEP_VARIABLE.encode() in (starting_environment(pid) or ())
