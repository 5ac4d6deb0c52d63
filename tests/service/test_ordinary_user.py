import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def alice(users):
    return users()


def test_an_ordinary_user_mounts_works_and_recovers(machine, alice):
    done = machine.sh(
        """
        mkdir lake; lakefuse mount lake
        mkdir lake/hr lake/hr/@work
        echo 1 > lake/hr/@work/a; echo Add > lake/hr/@work/.lakefuse/commit
        echo work > lake/hr/@main/.lakefuse/merge
        echo 2 > lake/hr/@main/staged
        kill -9 $(cat state/lakefuse/*/lock)
        lakefuse mount lake
        cat lake/hr/@main/a lake/hr/@main/staged
        stat -c '%u %a' lake/hr/@main/a state/lakefuse/*
        ls data/lakefuse/store/lakefuse.json
        kill $(cat state/lakefuse/*/lock)
        until grep -q unmounted state/lakefuse/*/log; do sleep 0.05; done
        ls -A lake
        """,
        alice,
    )
    assert done.stdout.splitlines() == [
        "1", "2", f"{alice.uid} 644", f"{alice.uid} 700", "data/lakefuse/store/lakefuse.json",
    ]  # fmt: skip


MODES = """
cd {}
attempt() {{ if error=$(eval "$1" 2>&1); then echo "$1: ok"; else echo "$1: ${{error##*: }}"; fi; }}
echo secret > unreadable; chmod 200 unreadable
echo fixed > unwritable; chmod 444 unwritable
printf '#!/bin/sh\\n' | tee script > program; chmod 500 program
mkdir closed unlisted frozen moving other; touch closed/f unlisted/f frozen/f
chmod 600 closed; chmod 300 unlisted; chmod 500 frozen moving
attempt 'cat unreadable'; attempt 'echo >> unreadable'; attempt 'test -r unreadable'
attempt 'echo >> unwritable'; attempt ': > unwritable'; attempt 'truncate -s0 unwritable'
attempt 'test -w unwritable'; attempt 'touch unwritable'; attempt 'chown 0 unwritable'
attempt 'setfattr -n user.a -v 1 unwritable'; attempt 'getfattr -n user.a unreadable'
attempt './script'; attempt './program'
attempt 'cat closed/f'; attempt 'cd closed'; attempt 'ls unlisted'; attempt 'cat unlisted/f'
attempt 'touch frozen/g'; attempt 'mkdir frozen/g'; attempt 'rm frozen/f'; attempt 'mv frozen/f f'
attempt 'mv script frozen'; attempt 'ln -s x frozen/g'; attempt 'echo > frozen/f'; attempt 'mv moving other'
attempt '(umask 777; echo made > born-closed)'; attempt 'rm -f unwritable'
"""


def test_a_private_mount_obeys_the_owners_bits_as_a_disk_does(machine, alice, users):
    machine.sh("mkdir lake plain; lakefuse mount lake; mkdir lake/hr", alice)
    expected = machine.sh(MODES.format("plain"), alice).stdout.splitlines()
    assert "cat unreadable: Permission denied" in expected
    assert machine.sh(MODES.format("lake/hr/@main"), alice).stdout.splitlines() == expected

    bob = users()
    assert "Permission denied" in machine.sh(f"ls {alice.home}/lake", bob, check=False).stderr
    refused = machine.sh(f"lakefuse unmount {alice.home}/lake", bob, check=False)
    assert refused.returncode == 1 and "only root and whoever mounted it" in refused.stderr
    assert machine.sh(f"lakefuse unmount {alice.home}/lake; ls -A {alice.home}/lake").stdout == ""


def test_sharing_needs_leave_from_root(machine, alice, users):
    refused = machine.sh("mkdir lake; lakefuse mount lake --allow-other", alice, check=False)
    assert refused.returncode == 1 and "add the line user_allow_other" in refused.stderr
    machine.sh("echo user_allow_other > /run/fuse.conf")
    machine.sh("lakefuse mount lake --allow-other; mkdir lake/hr; echo 1 > lake/hr/@main/a", alice)
    done = machine.sh(f"cd {alice.home}/lake/hr/@main; cat a; echo 2 > a", users(), check=False)
    assert done.stdout == "1\n" and "Permission denied" in done.stderr


@pytest.mark.parametrize(
    ("as_root", "arguments", "said"),
    [
        ("chmod 600 /run/fuse", "lake", "no permission to open /dev/fuse"),
        (
            "mount -n -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3",
            "lake",
            "this machine has no /dev/fuse",
        ),
        ("mount -n --bind /run/fuse.conf $(command -v fusermount3)", "lake", "install the package fuse3"),
        ("mkdir /run/theirs", "/run/theirs", "you may not write to the mount point"),
        ("mkdir /run/theirs", "/run/theirs lake", "check the directory's owner and mode"),
        ("mkdir /run/theirs", "lake --state /run/theirs", "choose another with --state"),
    ],
)
def test_a_missing_right_is_named(machine, alice, as_root, arguments, said):
    machine.sh(as_root)
    refused = machine.sh(f"mkdir lake; lakefuse mount {arguments}", alice, check=False)
    assert refused.returncode == 1 and said in refused.stderr and "hint: " in refused.stderr


def test_an_ordinary_user_disconnects_a_daemon_that_hangs(machine, alice):
    machine.sh("mountpoint -q /sys/fs/fuse/connections || mount -n -t fusectl none /sys/fs/fuse/connections")
    impatient = (
        "from lakefuse.mount import liveness; liveness.ANSWER_SECONDS = 0.3;"
        "from lakefuse.cli.main import main; main()"
    )
    done = machine.sh(
        f"""
        mkdir lake; lakefuse mount lake; mkdir lake/hr; echo 1 > lake/hr/@main/a
        daemon=$(cat state/lakefuse/*/lock)
        kill -STOP $daemon
        python -c '{impatient}' unmount lake
        kill -9 $daemon
        lakefuse mount lake; cat lake/hr/@main/a
        """,
        alice,
    )
    assert done.stdout == "1\n" and "disconnected" in done.stderr
