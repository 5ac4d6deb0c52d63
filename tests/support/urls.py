"""A lake that is reached through `lakefuse://` paths, with the command run in this process."""

import json

import pytest
from click.testing import CliRunner

import lakefuse
from lakefuse.cli.main import lakefuse as main_command
from lakefuse.session.urls import Direct

WORK = "lakefuse://hr/@work"


def command(*arguments, status=0):
    done = CliRunner().invoke(main_command, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def command_json(*arguments, status=0):
    return json.loads(command(*arguments, "--json", status=status).stdout)


def requests():
    """What this process has asked of the store that the environment names."""
    return dict(Direct.of().files.lake.store.storage.counts)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The branch `work` of the repo `hr`, in the store that $LAKEFUSE_STORE names."""
    monkeypatch.setenv("LAKEFUSE_STORE", str(tmp_path / "store"))
    command("mkdir", "lakefuse://hr", WORK)
    return lakefuse.ref(WORK)
