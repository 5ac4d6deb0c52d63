"""A repo in which to run jobs, and short ways to ask what they made.

The test's own process is above every job that it starts, so whatever it read would count for all of
them. It therefore leaves reading and writing to jobs.
"""

import itertools
import shlex
import subprocess

from tests.support.commands import environment, sh
from tests.support.mounts import Repo
from tests.support.programs import unavailable

_numbers = itertools.count(1)


def require_namespaces():
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        unavailable("this user cannot have a mount namespace")


def paused(script, cwd=None):
    """A job that has printed its first line, and may be waiting for one."""
    job = subprocess.Popen(
        ["sh", "-c", script],
        cwd=cwd, env=environment(), process_group=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
    )  # fmt: skip
    job.stdout.readline()
    return job


class JobRepo(Repo):
    """Its main holds the committed files a, b, c and d, each with its own name as its only line."""

    def __init__(self, mount, name=None):
        self.mount = mount
        self.name = name or f"job_repo{next(_numbers)}"
        self.path = mount / self.name
        self.main = self.path / "@main"
        if not self.path.exists():
            self.path.mkdir()
            self.sh("for name in a b c d; do echo $name > $name; done")
            self.first = self.commit("main", "Add raw data")

    def sh(self, script, ref="main", **options):
        """One job, in a branch's directory."""
        return sh(script, cwd=self / f"@{ref}", **options)

    def python(self, program, ref="main", **options):
        return self.sh(f"exec python -c {shlex.quote(program)}", ref, **options)

    def text(self, path, ref="main"):
        return sh(f"cat {shlex.quote(str(self / f'@{ref}' / path))}").stdout

    def provenance(self, path, ref="main", **arguments):
        return self.mount.call("provenance", f"{self.name}/@{ref}/{path}", **arguments)

    def inputs(self, path, ref="main"):
        """`{path: via}`, of a record that must be complete."""
        answer = self.provenance(path, ref)
        assert answer["complete"], answer["reasons"]
        return {found["path"]: found["via"] for found in answer["inputs"]}

    def reasons(self, path, ref="main"):
        answer = self.provenance(path, ref)
        assert answer["complete"] == (not answer["reasons"])
        return {reason["code"] for reason in answer["reasons"]}

    def impact(self, path, ref="main"):
        """`{path: stale}`"""
        answer = self.mount.call("impact", f"{self.name}/@{ref}/{path}")
        return {found["path"]: found["stale"] for found in answer["outputs"]}

    def stale(self, ref="main"):
        """`{path: state}`"""
        return {
            one["path"]: one["state"] for one in self.mount.call("stale", f"{self.name}/@{ref}")["outputs"]
        }
