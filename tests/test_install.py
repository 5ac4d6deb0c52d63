"""The two ways to install a checkout."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.programs import CHECKOUT


@pytest.mark.parametrize(("system", "is_installed"), [("linux", True), ("darwin", False), ("win32", False)])
def test_the_usual_install_brings_pyfuse3_only_on_linux(system, is_installed):
    needed = map(
        Requirement, tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    (pyfuse3,) = (one for one in needed if one.name == "pyfuse3")
    assert pyfuse3.marker.evaluate({"sys_platform": system}) is is_installed


@pytest.mark.slow
def test_the_skinny_install_needs_no_compiler_or_libfuse_and_its_demo_runs(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv/bin"
    for name in ("bash", "sed"):
        (programs / name).symlink_to(shutil.which(name))
    hidden = {**os.environ, "PATH": str(programs), "CC": "/absent", "PKG_CONFIG_LIBDIR": "/absent"}
    # With this, each command of the demo would compile all that it imports.
    hidden.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*command):
        return subprocess.run(command, env=hidden, cwd=tmp_path, capture_output=True, text=True)

    # pip's own cache could hold a wheel that a compiler made earlier.
    lock = CHECKOUT / ".ci/lock.txt"
    installed = run("pip", "install", "--no-cache-dir", "--no-compile", "-c", lock, CHECKOUT / "skinny")
    assert installed.returncode == 0, installed.stderr
    assert "pyfuse3" not in run("pip", "list").stdout
    (licence,) = tmp_path.glob("venv/lib/*/site-packages/lakefuse-*.dist-info/licenses/LICENSE")
    assert licence.read_text() == (CHECKOUT / "LICENSE").read_text()
    (tmp_path / "mnt").mkdir()
    assert "lakefuse://" in run("lakefuse", "mount", "store", "mnt").stderr
    demo = run("lakefuse", "demo", "demo")
    assert demo.returncode == 0, demo.stderr
    read = "import fsspec; print(fsspec.open('lakefuse://hr/@main/Salaries.csv').open().read())"
    hidden["LAKEFUSE_STORE"] = "demo/store"
    assert "101,61000" in run("python", "-c", read).stdout
