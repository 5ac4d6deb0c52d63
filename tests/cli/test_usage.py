"""The command line itself: help, usage errors, `--json`, how paths are found, and interruption."""

import json
import os
import signal
import subprocess

import click
import pytest
from click.testing import CliRunner

from lakefuse.cli.main import COMMANDS
from lakefuse.cli.main import lakefuse as group
from tests.support.commands import BIN, lakefuse, lakefuse_json, sh
from tests.support.mounts import eventually

pytestmark = pytest.mark.slow

pytest_plugins = ["tests.support.shared"]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_takes_json(name):
    command = group.get_command(click.Context(group), name)
    below = [[name, one] for one in getattr(command, "commands", ())]
    for words in below or [[name]]:
        shown = CliRunner().invoke(group, [*words, "--help"]).output
        assert "lakefuse " + " ".join(words) in shown.partition("Example:")[2] and "--json" in shown


def test_the_help_lists_every_command():
    listed = {line.split()[0] for line in lakefuse("--help").stdout.splitlines() if line.startswith("  ")}
    assert listed >= COMMANDS.keys()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("comit", "No such command"),
        ("commit p", "--message"),
        ("commit p -m m --meta k", "KEY=VALUE"),
        ("commit p -m m --meta k=1 --meta k=2", "twice"),
        ("merge p", "DEST_PATH"),
        ("merge p q --strategy ours", "source"),
        ("merge p q --resolve f=ours", "neither source nor dest"),
        ("revert p q --parent 0", "--parent"),
        ("reset", "PATH"),
        ("branch p", "NAME"),
        ("branch p name --force", "--delete"),
        ("branch --delete p name", "no NAME"),
        ("tag p", "NAME"),
        ("log p -n -1", "-n"),
        ("blame p --column c", "--row"),
    ],
)
def test_wrong_usage_exits_2_and_prints_no_answer(line, words):
    done = CliRunner().invoke(group, [*line.split(), "--json"])
    assert (done.exit_code, done.stdout) == (2, "") and words in done.stderr


def test_a_path_that_does_not_fit_is_explained(shared_mount, hr, tmp_path):
    other = shared_mount.repo("other")
    for words, code in (
        (["status", tmp_path], "not_in_lake"),
        (["status", ""], "invalid_value"),
        (["status", shared_mount], "invalid_value"),
        (["commit", hr, "-m", "m"], "invalid_value"),
        (["log", hr / "main"], "invalid_value"),
        (["log", shared_mount / "absent/@main"], "not_found"),
        (["tag", hr / "@main/absent", "v1"], "not_found"),
        (["merge", other / "@main", hr / "@main"], "invalid_value"),
        (["merge", hr / "@main/a", hr / "@main"], "invalid_value"),
    ):
        done = lakefuse(*words, "--json", check=False)
        result = json.loads(done.stdout)
        assert (done.returncode, result["ok"], result["error"]) == (1, False, code)
        assert done.stderr == f"error: {result['message']}\nhint: {result['hint']}\n"


def test_paths_are_found_as_the_shell_finds_them(hr, tmp_path):
    made = hr.commit_files("main", {"d/a": "1"})
    (hr / "@main/d/link").symlink_to("a")
    linked = hr.commit("main")
    (tmp_path / "alias").symlink_to(hr / "@main")
    assert lakefuse_json("blame", "alias/d/../d/a", cwd=tmp_path)["commit"] == made
    assert lakefuse_json("blame", "link", cwd=hr / "@main/d")["commit"] == linked
    hr.write("main", {"top": "1", "d/b": "1"})
    assert lakefuse("status", ".", cwd=hr / "@main/d").stdout == "added    d/b\n"
    lakefuse("commit", "-m", "All of it", cwd=hr / "@main/d")
    assert hr.status() == {}


def test_a_reader_that_leaves_early_gets_no_message(hr):
    assert sh(f"lakefuse log {hr}/@main | true", check=False).stderr == ""


def test_the_shell_completes_commands_and_flags():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        return lakefuse(env={"_LAKEFUSE_COMPLETE": "bash_complete", **words}).stdout.split()

    assert completions("lakefuse roll") == ["plain,rollback"]
    assert completions("lakefuse merge --str") == ["plain,--strategy"]
    assert completions("lakefuse blame x") == ["file,x"]


@pytest.mark.parametrize("action", ["commit", "merge"])
def test_a_command_interrupted_before_it_lands_changes_nothing(mounts, tmp_path, action):
    repo = mounts("--allow-hooks").repo()
    repo.commit_files("work", {"a": "1"})
    repo.write("main", {"b": "1"})
    # While the action holds the branch, its check can still ask for the head.
    check = (
        f"cat {repo}/@main/.lakefuse/head > {tmp_path}/seen; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    )
    (tmp_path / "settings").write_text(
        f'[[check]]\non = "{action}"\nbranches = ["main"]\ncommand = "{check}"\n'
    )
    lakefuse("config", repo, tmp_path / "settings")
    head, source = repo.head(), [repo / "@work"] * (action == "merge")
    with subprocess.Popen(
        [BIN / "lakefuse", action, *source, repo / "@main", "-m", "m"], stderr=subprocess.PIPE
    ) as client:
        try:
            eventually(
                lambda: (tmp_path / "seen").exists() and (tmp_path / "seen").read_text() == head + "\n"
            )
            os.kill(client.pid, signal.SIGINT)
            assert b"Traceback" not in client.communicate()[1] and client.returncode == 1
        finally:
            (tmp_path / "go").touch()
    assert eventually(lambda: repo.query("main", "result")["error"]) == "interrupted"
    assert (repo.head(), repo.status()) == (head, {"b": "added"})
