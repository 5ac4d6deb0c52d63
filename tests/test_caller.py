import os
import socket
import subprocess

import pytest

from lakefuse.caller import Caller

STRANGER = 61234


def test_the_current_caller_is_what_id_reports():
    def ask(flag):
        return subprocess.check_output(["id", flag], text=True).split()

    caller = Caller.current()
    assert caller.committer == f"{ask('-un')[0]}@{socket.gethostname()}"
    assert caller.groups == set(map(int, ask("-G")))
    assert f"group:{ask('-gn')[0]}" in caller.principals


def test_a_uid_without_an_account_is_named_by_its_number():
    caller = Caller(STRANGER, STRANGER + 1)
    assert caller.login == "61234"
    assert caller.principals == {"user:61234", "group:61235"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_supplementary_groups_come_from_the_process():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=STRANGER, group=7, extra_groups=[8, 9]) as cat:
        assert Caller(STRANGER, 7, cat.pid).groups == {7, 8, 9}
        assert Caller(STRANGER + 1, 7, cat.pid).groups == {7}
