"""The units, and the daemon as they run it. No test here starts systemd itself."""

import errno
import os
import re
import shlex
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from lakefuse import session
from lakefuse.errors import LakeError
from lakefuse.mount import background
from tests.support.commands import environment
from tests.support.faults.faulty_mounts import fails_with
from tests.support.mounts import Repo, eventually, require_fuse
from tests.support.programs import CHECKOUT, require

pytestmark = pytest.mark.slow

UNITS = CHECKOUT / "systemd"


@pytest.mark.parametrize(
    ("unit", "scope"),
    [
        ("lakefuse@.service", "--system"),
        ("lakefuse-gateway@.service", "--system"),
        ("lakefuse.service", "--user"),
    ],
)
def test_a_unit_passes_verification(unit, scope, tmp_path):
    command = [require("systemd-analyze"), scope, "verify", "--man=no", UNITS / unit]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment(XDG_RUNTIME_DIR=str(tmp_path))
    )
    assert done.returncode == 0 and "lakefuse" not in done.stdout + done.stderr, done


@pytest.fixture
def service(tmp_path):
    """Runs a unit's ExecStart as systemd would. Gives the process, and the socket that it notifies."""
    require_fuse()
    (tmp_path / "mnt").mkdir()

    def start(unit, address):
        listener = started.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener.bind(address.replace("@", "\0"))
        listener.settimeout(60)
        variables = environment(
            NOTIFY_SOCKET=address, JOURNAL_STREAM="1:1", STORE=f"{tmp_path}/store",
            MOUNTPOINT=f"{tmp_path}/mnt", OPTIONS="--cache-size 1G",
        )  # fmt: skip
        (line,) = re.findall("^ExecStart=(.*)", (UNITS / unit).read_text(), re.MULTILINE)
        line = line.replace("%S", str(tmp_path)).replace("%i", "data")
        command = shlex.split(re.sub(r"\$\{?(\w+)\}?", lambda name: variables[name[1]], line))
        process = started.enter_context(
            subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)
        )
        started.callback(process.kill)
        return process, listener

    with ExitStack() as started:
        started.callback(subprocess.run, ["fusermount3", "-uzq", tmp_path / "mnt"], capture_output=True)
        yield start


@pytest.mark.parametrize("unit", ["lakefuse@.service", "lakefuse.service"])
def test_a_service_reports_restarts_and_stops_cleanly(service, tmp_path, unit):
    if "@" in unit and os.geteuid():
        pytest.skip("--allow-other takes root, or a line in /etc/fuse.conf")
    point, file = tmp_path / "mnt", tmp_path / "mnt/hr/@main/a"
    process, listener = service(unit, str(tmp_path / "notify"))
    assert listener.recv(99) == b"READY=1"
    assert session.call(session.locate(point), "daemon")["pid"] == process.pid
    (point / "hr").mkdir()
    file.write_text("1")
    process.kill()
    process.wait()

    process, listener = service(unit, f"@lakefuse-test-{os.urandom(8).hex()}")
    assert listener.recv(99) == b"READY=1"
    file.read_text()  # The first close learns that the daemon needs no flush, so the last can succeed.
    with open(file, "ab", buffering=0) as still_open:
        still_open.write(b"2")
        process.terminate()
        assert listener.recv(99) == b"STOPPING=1"
        while process.poll() is None:
            process.terminate()  # Impatience must not cut the stop short.
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
        with fails_with(errno.ENOTCONN):
            still_open.write(b"3")
    assert process.returncode == 0 and os.listdir(point) == []
    recovery, *log = process.stderr.read().splitlines()
    assert recovery.startswith("INFO rebuilding the index")
    assert log == [f"INFO mounted {tmp_path}/store on {point}", f"INFO unmounted {point}"]

    process, listener = service(unit, str(tmp_path / "notify again"))
    assert listener.recv(99) == b"READY=1" and file.read_text() == "12"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0


@pytest.mark.parametrize("spelling", ["control file", "command"])
def test_sigterm_lets_a_commit_end_whole_or_not_at_all(faulty_mounts, tmp_path, spelling):
    mount = faulty_mounts("--allow-hooks")
    repo, begun, go = mount.repo(), tmp_path / "begun", tmp_path / "go"
    script = f"touch {begun}; until test -e {go}; do sleep 0.05; done; sleep 0.3; grep -q 1 a"
    mount.call("config", "hr", settings=f'[[check]]\nname = "slow"\non = "commit"\ncommand = "{script}"')
    repo.write("main", {"a": "1"})

    def commit():
        if spelling == "command":
            return mount.call("commit", "hr/@main", message="Add a")
        with suppress(ConnectionError), open(repo / "@main/.lakefuse/commit", "wb", buffering=0) as control:
            return control.write(b"Add a")

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(commit)
        eventually(lambda: begun.exists() or answer.done())
        os.kill(mount.pid, signal.SIGTERM)
        go.touch()
        eventually(lambda: "unmounted" in mount.log)
    assert os.listdir(mount) == []
    repo = Repo(mount.start() / "hr")
    assert repo.files() == {"a": b"1"}
    if spelling == "command":
        assert isinstance(answer.exception(), LakeError) and repo.status() == {"a": "added"}
    else:
        assert answer.exception() is None and repo.status() == {}


def test_the_system_units_user_can_import_and_anchor(public, users):
    """By systemd.exec(5), the directories that a unit lists go to its user, and their parents to root."""
    user, unit = users(), (UNITS / "lakefuse@.service").read_text().replace("%i", "data")
    home = re.search(r"--home-dir /(\S+)", (CHECKOUT / "docs/service.md").read_text())[1]
    for directory in re.search("^StateDirectory=(.*)", unit, re.MULTILINE)[1].split():
        (public / "var/lib" / directory).mkdir(parents=True)
        os.chown(public / "var/lib" / directory, user.uid, user.uid)
    program = """if True:
        from lakefuse.anchors.address import open_anchor
        from lakefuse.anchors.base import AnchoredHashes
        from lakefuse.imports.sources import Sources

        Sources("store").remember("/srv/data")
        open_anchor().append("0" * 64, AnchoredHashes(*["0" * 64] * 4), [])
    """
    user.python(program, env={"HOME": str(public / home), "XDG_DATA_HOME": ""})
    assert sorted(os.listdir(public / home / ".local/share/lakefuse")) == ["allowed-sources", "anchors.jsonl"]


def test_a_daemon_stays_in_the_automounters_process_group_until_it_has_mounted(tmp_path):
    def serve(parent):
        mounting = os.getpgrp()
        parent.ready()
        (tmp_path / "draft").write_text(f"{mounting} {os.getsid(0) == os.getpid()}")
        (tmp_path / "draft").rename(tmp_path / "groups")

    background.start(serve)
    eventually((tmp_path / "groups").exists)
    assert (tmp_path / "groups").read_text() == f"{os.getpgrp()} True"
