"""Pipelines on a real mount, for tests and benchmarks."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from lakefuse.pipelines.spec import read_pipeline
from tests.support.commands import BIN, environment, lakefuse
from tests.support.mounts import Repo, eventually
from tests.support.programs import free_port


class Lake:
    """Commands can note things in the file `$NOTES`, and wait for files in the directory `$GATES`."""

    def __init__(self, mount, directory):
        self.mount = mount
        self.directory = directory
        self.directory.mkdir(parents=True)
        self.env = {"NOTES": str(directory / "notes"), "GATES": str(directory)}
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def file(self, name, command, inputs, code=None, **fields):
        """`inputs` maps names to repos, or to tables. `code` maps paths to text."""
        for path, text in (code or {}).items():
            (self.directory / path).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / path).write_text(text)
        fields = {"name": name, "command": command, "code": list(code or ()), **fields}
        lines = [f"{key} = {json.dumps(value)}" for key, value in fields.items()]
        for key, table in inputs.items():
            table = {"repo": table} if isinstance(table, str) else table
            lines += [f"[inputs.{key}]", *(f"{one} = {json.dumps(value)}" for one, value in table.items())]
        path = self.directory / f"{name}.toml"
        path.write_text("\n".join(lines))
        return path

    def apply(self, *arguments, **fields):
        return self.mount.call("pipeline_apply", **read_pipeline(self.file(*arguments, **fields)))

    def run(self, *refs, check=True):
        """`flush --run`, as JSON."""
        paths = [self.mount / ref for ref in refs]
        return json.loads(lakefuse("flush", *paths, "--run", "--json", check=check, env=self.env).stdout)

    def flush(self, *refs, timeout=60):
        """Waits for a worker, without starting a process."""
        target = self.mount.call("flush_target", refs=[ref.split("/@") for ref in refs])
        return self.mount.call("flush", target=target, timeout=timeout)

    def start_worker(self, *flags, mount=None):
        mount = mount or self.mount
        before = mount.call("pipeline_list")["workers"]
        with open(self.directory / "workers.log", "ab") as log:
            process = subprocess.Popen(
                [BIN / "lakefuse", "worker", mount.path, *flags],
                env=environment(**self.env), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                process_group=0,
            )  # fmt: skip
        self._processes.append(process)
        eventually(lambda: process.poll() is not None or mount.call("pipeline_list")["workers"] > before, 60)
        assert process.poll() is None, self.worker_log
        return process

    @property
    def worker_log(self):
        return (self.directory / "workers.log").read_text()

    def notes(self):
        path = self.directory / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def open_gate(self, name):
        (self.directory / name).touch()

    def jobs(self, name):
        """Oldest first."""
        pipelines = self.mount.call("pipeline_list", jobs=10_000)["pipelines"]
        return next(one for one in pipelines if one["name"] == name)["jobs"][::-1]

    def states(self, name):
        return [job["state"] for job in self.jobs(name)]

    def files(self, repo, ref="main"):
        return {path: data.decode() for path, data in Repo(self.mount / repo).files(ref).items()}

    def outputs(self, flushed):
        return {one["repo"]: self.files(one["repo"], one["commit"]) for one in flushed["commits"]}

    def history(self, repo):
        """The files of each commit on main but the first, oldest first."""
        self.mount.call("head", f"{repo}/@main")
        commits = self.mount.call("log", f"{repo}/@main")["commits"][::-1]
        return [self.files(repo, one["commit"]) for one in commits[1:]]


def gate(name):
    """Shell text that waits for `Lake.open_gate`."""
    return f'until [ -e "$GATES/{name}" ]; do sleep 0.05; done'


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@contextmanager
def worker_thread(worker):
    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(worker.serve)
        try:
            yield
        finally:
            worker.stop()
        served.result()


class Cluster:
    """A real Dask scheduler and its workers, on loopback, with no dashboards."""

    def __init__(self, directory, env):
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self.processes = []
        self._directory = directory
        self._env = environment(**env, TMPDIR=str(directory))

    def start(self, kind, *flags, **env):
        command = [sys.executable, "-m", "dask", kind, *flags, "--host", "127.0.0.1", "--no-dashboard"]
        with open(self._directory / "dask.log", "ab") as log:
            process = subprocess.Popen(
                [*command, "--dashboard-address", "127.0.0.1:0"],
                env={**self._env, **env}, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0,
            )  # fmt: skip
        self.processes.append(process)
        return process

    def add_workers(self, *names):
        """Commands find a worker's name in `$DASK_NAME`."""
        flags = (self.address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
        made = {name: self.start("worker", *flags, "--name", name, DASK_NAME=name) for name in names}
        log = self._directory / "dask.log"
        wanted = len(self.processes) - 1
        eventually(lambda: log.read_text().count("Registered to:") >= wanted, 120)
        return made

    def mounts_left(self):
        return list(self._directory.glob("lakefuse-dask-*"))


@contextmanager
def dask_cluster(directory, env):
    directory.mkdir()
    cluster = Cluster(directory, env)
    try:
        cluster.start("scheduler", "--port", cluster.address.rpartition(":")[2])
        yield cluster
    finally:
        for process in cluster.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        # Each worker's mount goes by itself, and nothing may delete the directory before it has.
        deadline = time.monotonic() + 30
        while cluster.mounts_left() and time.monotonic() < deadline:
            time.sleep(0.05)
        for left in cluster.mounts_left():
            subprocess.run(["fusermount3", "-uzq", left / "mount"], capture_output=True)
