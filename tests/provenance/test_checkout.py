import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from lakefuse.provenance.code.checkout import CodeVersion, find_checkout
from lakefuse.provenance.records.outside import Rights

ME = Rights(os.geteuid(), os.getegid(), ())
NOBODY = Rights(65534, 65534, ())


def code_version(directories, rights):
    checkout = find_checkout(directories, rights, os.path.lexists)
    return checkout and checkout.now


def git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True).strip()


def make_checkout(directory):
    git(directory, "init", "-q")
    (directory / "src").mkdir()
    (directory / "src/report.py").write_text("print(1)\n")
    git(directory, "add", ".")
    git(directory, "commit", "-qm", "First")
    return git(directory, "rev-parse", "HEAD")


def test_only_a_changed_tracked_file_makes_a_checkout_dirty(tmp_path):
    head = make_checkout(tmp_path)
    (tmp_path / "notes.txt").write_text("untracked")
    assert code_version([bytes(tmp_path / "src")], ME) == CodeVersion(head, dirty=False)
    (tmp_path / "src/report.py").write_text("print(2)\n")
    assert code_version([bytes(tmp_path / "src")], ME) == CodeVersion(head, dirty=True)


def test_there_is_no_version_without_a_commit(tmp_path):
    assert code_version([bytes(tmp_path)], ME) is None
    git(tmp_path, "init", "-q")
    assert code_version([bytes(tmp_path)], ME) is None


def test_programs_that_a_checkout_configures_are_not_run(tmp_path):
    head = make_checkout(tmp_path)
    marker = tmp_path / "ran"
    git(tmp_path, "config", "core.fsmonitor", f"touch {marker}; false")
    git(tmp_path, "config", "filter.tidy.clean", f"touch {marker}; cat")
    (tmp_path / ".git/info/attributes").write_text("* filter=tidy\n")
    (tmp_path / "src/report.py").write_text("print(2)\n")
    assert code_version([bytes(tmp_path)], ME) == CodeVersion(head, dirty=True)
    assert not marker.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user takes root")
def test_a_checkout_is_read_with_the_callers_rights():
    with tempfile.TemporaryDirectory() as name:
        head = make_checkout(Path(name))
        assert code_version([os.fsencode(name)], NOBODY) is None
        subprocess.run(["chown", "-R", "65534:65534", name], check=True)
        assert code_version([os.fsencode(name)], NOBODY) == CodeVersion(head, dirty=False)
