"""Checks on stored trees, with no mount. test_mounted_checks.py has them behind real commits and merges."""

import json
import os
import socket
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import CheckRefused
from lakefuse.policy.checks import Proposal, run_checks
from lakefuse.policy.settings import parse_settings
from tests.support.samples.stored_trees import open_writer, stored_entry

STRANGER = Caller(61001, 62001)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def propose(tmp_path_factory):
    with tempfile.TemporaryDirectory() as name, open_writer(tmp_path_factory.mktemp("lake")) as writer:
        os.chmod(name, 0o755)

        def make(after, before=None, /, alter=lambda tree: None, **fields):
            before, root = before or {}, Path(tempfile.mkdtemp(dir=name))
            root.chmod(0o755)
            for side, files in (("before", before), ("after", after)):
                (root / side).mkdir()
                for path, content in files.items():
                    file = root / side / path
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(content if isinstance(content, bytes) else content.encode())
            changes = [
                (
                    os.fsencode(path),
                    "removed" if path not in after else "modified" if path in before else "added",
                )
                for path in sorted({*before, *after})
                if before.get(path) != after.get(path)
            ]
            alter(root / "after")
            roots = [stored_entry(writer, root / side) for side in ("before", "after")]
            writer.flush()
            proposal = Proposal(
                "merge", "hr", "main", Caller.current(), "Load", {}, lambda: changes, *roots,
                lambda: writer.objects, lambda entry: nullcontext(root / entry.name.decode()),
            )  # fmt: skip
            return replace(proposal, **fields)

        yield make


def check(text, proposal, allow_hooks=True):
    return run_checks(parse_settings(f"[[check]]\n{text}"), proposal, allow_hooks)


def refusal(text, proposal, allow_hooks=True):
    with pytest.raises(CheckRefused) as refused:
        check(text, proposal, allow_hooks)
    return refused.value.message


def test_a_check_for_another_action_or_branch_costs_nothing(propose):
    proposal = propose({}, changes=None, objects=None, expose=None)
    assert check('on = "commit"\nunique = "id"', proposal) == ()
    assert check('branches = "release-*"\nunique = "id"', proposal) == ()


@pytest.mark.slow
def test_only_changed_paths_are_checked(propose):
    old = {"old.csv": "id\n1\n1\n"}
    proposal = propose({**old, "new.csv": "id\n1\n", "notes.md": "hello"}, old)
    assert check('unique = "id"', proposal) == ("unique-1",)
    assert check('paths = "old.csv"\nunique = "id"', proposal) == ()


def test_required_metadata_is_named(propose):
    text = 'name = "traceable"\nmetadata = ["source", "ticket"]'
    message = refusal(text, propose({}, metadata={"source": "export", "ticket": " "}))
    assert message == "the check 'traceable' refused this merge: its metadata lacks ticket"
    assert check(text, propose({}, metadata={"source": "export", "ticket": "7"})) == ("traceable",)


@pytest.mark.slow
def test_a_dropped_or_retyped_column_is_named(propose):
    proposal = propose({"a.csv": "id,pay\n1,high\n"}, {"a.csv": "id,name,pay\n1,Ann,5\n"})
    message = refusal('schema = "compatible"', proposal)
    assert "a.csv: column 'name' was dropped" in message
    assert "a.csv: column 'pay' changed from integer to text" in message


@pytest.mark.slow
def test_new_columns_and_tables_and_removed_tables_are_compatible(propose):
    proposal = propose({"a.csv": "id,x\n1,2\n", "c.csv": "z\n1\n"}, {"a.csv": "id\n1\n", "b.csv": "y\n1\n"})
    assert check('schema = "compatible"', proposal) == ("schema-1",)


@pytest.mark.parametrize("paths", ["**/*.csv", "t"])
@pytest.mark.slow
def test_a_new_file_name_does_not_hide_a_dropped_column(propose, paths):
    others = {"t/day=2/part-0-a.csv": "id,pay\n2,5\n"}
    old, text = (
        {**others, "t/day=1/part-0-a.csv": "id,pay\n1,5\n"},
        f'paths = "{paths}"\nschema = "compatible"',
    )
    message = refusal(text, propose({**others, "t/day=1/part-0-b.csv": "id\n1\n"}, old))
    assert "t/day=1/part-0-b.csv: column 'pay' was dropped" in message


@pytest.mark.slow
def test_a_new_partition_needs_the_columns_that_an_old_one_may_lack(propose):
    old = {"t/day=1/a.csv": "id\n1\n", "t/day=2/a.csv": "id,pay\n2,5\n"}
    text = 'paths = "t"\nschema = "compatible"'
    assert check(text, propose({**old, "t/day=1/a.csv": "id\n7\n"}, old)) == ("schema-1",)
    message = refusal(text, propose({**old, "t/day=3/a.csv": "id\n3\n"}, old))
    assert "t/day=3/a.csv: column 'pay' was dropped" in message


@pytest.mark.parametrize("paths", ["t", "t/**"])
@pytest.mark.slow
def test_what_spark_and_hive_write_is_checked_whatever_its_suffix(propose, paths):
    files = {"t/d=1/part-0.json": '{"id": 1}\n{"id": 1}\n', "t/d=2/000000_0": "id,v\n2,a\n2,b\n"}
    message = refusal(f'paths = "{paths}"\nunique = "id"', propose({**files, "t/d=1/_SUCCESS": "done"}))
    assert "id='1'" in message
    assert "id='2'" in message


@pytest.mark.slow
def test_repeated_keys_and_nulls_are_named_by_row(propose):
    message = refusal('unique = "id"\nnot_null = "name"', propose({"a.csv": "id,name\n7,Ann\n8,\n7,Bo\n"}))
    assert "a.csv: column 'id' is not unique in row 1 (id='7'), row 3 (id='7')" in message
    assert "a.csv: a value is missing in row 2 (no name)" in message


@pytest.mark.slow
def test_a_matched_directory_is_one_table(propose):
    old = {"sales/day=1/part.csv": "id\n1\n"}
    proposal = propose({**old, "sales/day=2/part.csv": "id\n1\n", "sales/_SUCCESS": ""}, old)
    assert "row 1 of day=2/part.csv" in refusal('paths = "sales"\nunique = "id"', proposal)
    assert check('paths = "sales/**"\nunique = "id"', proposal) == ("unique-1",)


def test_a_stray_file_does_not_switch_off_the_check_of_a_directory(propose):
    old, apart = {"sales/a.csv": "id,x\n1,2\n"}, {"sales/old/c.csv": "id\n5\n5\n"}
    proposal = propose({**old, "sales/b.csv": "id,x\n1,3\n", "sales/README.md": "hello", **apart}, old)
    message = refusal('paths = "sales"\nunique = "id"', proposal)
    assert "row 1 of b.csv" in message
    assert "sales/old/c.csv: column 'id' is not unique" in message


@pytest.mark.slow
def test_a_table_is_checked_when_it_turns_from_a_directory_into_a_file_or_back(propose):
    file, directory = {"t": "id,a\n1,2\n"}, {"t/part-0.csv": "id,b\n1,2\n"}
    text = 'paths = "t"\nschema = "compatible"'
    assert "column 'b' was dropped" in refusal(text, propose(file, directory))
    assert "column 'a' was dropped" in refusal(text, propose(directory, file))


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "other\n1\n"), ("a.parquet", "not parquet"), ("a.bin", "id\n1\n")]
)
@pytest.mark.slow
def test_a_table_that_cannot_be_checked_is_refused(propose, name, content):
    assert name in refusal(f'paths = "{name}"\nunique = "id"', propose({name: content}))


def test_a_check_on_tables_is_ended_at_its_timeout(propose):
    assert "timed out after 0.01s" in refusal(
        'unique = "id"\ntimeout = "0.01s"', propose({"a.csv": "id\n1\n"})
    )


@pytest.mark.parametrize("name", ["t/b.csv.zst", "t/k=1/part-0.snappy.orc"])
@pytest.mark.parametrize("paths", ["t", "t/**"])
@pytest.mark.slow
def test_rows_that_a_check_cannot_read_refuse_it(propose, paths, name):
    message = refusal(f'paths = "{paths}"\nunique = "id"', propose({"t/a.csv": "id\n1\n", name: "?"}))
    assert f"{name} is in a format or a compression that a check cannot read" in message


@needs_root
@pytest.mark.slow
def test_a_delta_table_is_checked_for_another_user(propose, tmp_path):
    import deltalake
    import pyarrow

    deltalake.write_deltalake(tmp_path / "t", pyarrow.table({"id": [7, 7]}))
    files = {str(one.relative_to(tmp_path)): one.read_bytes() for one in tmp_path.rglob("*.*")}
    assert "t: column 'id' is not unique" in refusal('unique = "id"', propose(files, caller=STRANGER))


def test_a_symlink_is_not_followed(propose):
    def link(tree):
        (tree / "a.csv").unlink()
        (tree / "a.csv").symlink_to("elsewhere")

    proposal = propose({"a.csv": "", "elsewhere": "id\n1\n"}, alter=link)
    assert "a.csv is a symbolic link" in refusal('unique = "id"', proposal)


@needs_root
@pytest.mark.slow
def test_every_format_is_checked_for_a_user_who_may_not_reach_this_python(propose, tmp_path):
    import pandas

    frame = pandas.DataFrame(
        {"id": [7, 7], "name": ["é", "b"], "day": pandas.to_datetime(["2020-01-01"] * 2)}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "b.xlsx", index=False)
    frame.to_json(tmp_path / "c.jsonl", orient="records", lines=True, date_format="iso")
    frame.to_csv(tmp_path / "d.csv.gz", index=False, encoding="cp1252", sep=";")
    frame.to_csv(tmp_path / "e.tsv", index=False, encoding="utf-16", sep="\t")
    files = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    message = refusal('unique = "id"\nschema = "compatible"', propose(files, caller=STRANGER))
    for name in files:
        assert f"{name}: column 'id' is not unique" in message


@needs_root
@pytest.mark.parametrize("paths", ["d/t", "**/*.csv"])
@pytest.mark.parametrize("private", ["d", "d/t", "d/t/k=1", "d/t/k=1/a.csv"])
def test_a_refusal_shows_no_rows_that_a_mode_hides(propose, paths, private):
    files = {"d/t/k=1/a.csv": "id\nsecret\nsecret\n"}
    proposal = propose(files, alter=lambda tree: (tree / private).chmod(0o700), caller=STRANGER)
    message = refusal(f'paths = "{paths}"\nunique = "id"', proposal)
    assert "could not run" in message
    assert "secret" not in message


@pytest.mark.parametrize("kind", ['unique = "id"', 'command = "cat secret.csv; false"'])
def test_a_refusal_shows_nothing_that_a_rule_hides(propose, kind):
    proposal = propose({"secret.csv": "id\nsecret\nsecret\n"}, caller=STRANGER)
    message = refusal(f'{kind}\n[[access]]\npaths = "*.csv"\nread = []', proposal)
    assert "an access rule hides" in message
    assert "secret" not in message


def test_a_command_starts_in_the_proposed_tree_and_reads_the_proposal(propose):
    proposal = propose({"a": "new ", os.fsdecode(b"\xff"): ""}, {"a": "old "})
    message = refusal("""command = 'cat a "$LAKEFUSE_BEFORE/a" -; exit 7'""", proposal)
    cause, _, payload = message.partition("new old ")
    assert cause.endswith("its command exited with status 7: ")
    assert json.loads(payload)["changes"] == [
        {"path": "a", "change": "modified"},
        {"path": "\0ff", "change": "added"},
    ]


@needs_root
def test_a_command_has_the_rights_of_the_caller_and_none_of_the_daemons_keys(propose, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    text = 'command = "echo $(id -u) $(id -G) $AWS_SECRET_ACCESS_KEY.; false"'
    assert refusal(text, propose({}, caller=STRANGER)).endswith(": 61001 62001 .")


def test_a_daemon_that_cannot_become_the_caller_runs_no_command(propose, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 61002)
    assert "cannot start a command as 61001" in refusal('command = "true"', propose({}, caller=STRANGER))


@pytest.mark.parametrize("command", ["sleep 100", "yes"])
def test_a_command_is_ended_at_its_timeout(propose, command):
    assert "timed out after 0.2s" in refusal(f'command = "{command}"\ntimeout = "0.2s"', propose({}))


def test_a_process_left_in_the_background_does_not_hold_up_a_pass(propose):
    assert check('command = "sleep 1000 &"\ntimeout = "60s"', propose({})) == ("command-1",)


@pytest.mark.parametrize("kind", ['command = "true"', 'url = "http://127.0.0.1/"'])
def test_a_hook_refuses_where_hooks_are_not_allowed(propose, kind):
    assert "this mount runs none" in refusal(kind, propose({}), allow_hooks=False)


def test_a_url_is_posted_the_proposal(propose, service):
    url, received = service
    assert check(f'url = "{url}/200"', propose({"a": ""}, metadata={"k": "v"})) == ("url-1",)
    assert received == [
        {
            "version": 1,
            "check": "url-1",
            "action": "merge",
            "repo": "hr",
            "branch": "main",
            "committer": Caller.current().committer,
            "message": "Load",
            "metadata": {"k": "v"},
            "changes": [{"path": "a", "change": "added"}],
        }
    ]


@pytest.mark.parametrize("status", [302, 422, 500])
def test_any_answer_but_success_refuses(propose, service, status):
    message = refusal(f'url = "{service[0]}/{status}"', propose({}))
    assert message.endswith(f"its url answered {status}: too many rows\ufffd[2J")


def test_an_answer_is_withheld_from_a_caller_who_may_not_read_the_changes(propose, service):
    text = f'url = "{service[0]}/422"\n[[access]]\npaths = "a"\nread = []'
    assert refusal(text, propose({"a": ""}, caller=STRANGER)).endswith("its url answered 422")


def test_a_service_that_never_finishes_its_answer_refuses(propose, service):
    assert "timed out" in refusal(f'url = "{service[0]}/slow"\ntimeout = "0.3s"', propose({}))


def test_a_service_that_is_down_refuses_without_showing_the_token(propose):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        message = refusal(f'url = "http://127.0.0.1:{reserved.getsockname()[1]}/?token=abc"', propose({}))
    assert "gave no answer" in message
    assert "abc" not in message
