"""Write a sample of the present formats: `python -m tests.format.write_sample ARCHIVE`, as root.

Run it once for each new format, and keep the older archives as they are. The tests know what it writes
from `COMMITTED` and `STAGED`, so add to those only together with a new archive's name.
"""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from lakefuse.history.events import Required
from lakefuse.history.store import Store
from lakefuse.storage import open_storage
from tests.support.commands import BIN, lakefuse, lakefuse_json, sh
from tests.support.mounts import Mount, eventually

NOISE = hashlib.shake_128(b"sample").digest(20_000)
TEXT = b"".join(b"%d\n" % (number * number % 1009) for number in range(150_000))
SPARSE_SIZE = 400 << 20
ODD_NAME = os.fsdecode(b"odd \xff\n")
SETTINGS = 'protected = ["release*"]\n\n[[check]]\non = "merge"\npaths = "*.csv"\nunique = ["id"]\n'
PIPELINE = (
    'name = "copies"\ncommand = "sh job.sh"\ncode = ["job.sh"]\n\n[inputs.s]\nrepo = "sales"\nglob = "/*"\n'
)

COMMITTED = {
    "table.csv": b"id,x\n1,b\n2,c\n",
    "noise.bin": NOISE,
    "text.txt": TEXT,
    "empty": b"",
    ODD_NAME: b"odd",
    "counter": b"29",
    **{f"many/{number}": b"%d" % number for number in range(600)},
}
"""The ordinary files of `hr/@main`."""

STAGED = {
    "new.txt": b"new",
    "linked.txt": b"new",
    "noise.bin": NOISE[:1000] + b"patch" + NOISE[1005:] + b"more",
    "text.txt": TEXT[:10],
    "moved/7": b"7",
    "made.csv": b"id,x\n1,b\n2,c\n",
    "last.txt": b"only in the redo log",
}
"""Some of what `hr/@work` shows."""


def _history(mount, directory):
    repo = mount.repo("hr")
    (directory / "settings.toml").write_text(SETTINGS)
    lakefuse("config", repo, directory / "settings.toml")
    repo.write("main", {**COMMITTED, "table.csv": "id,x\n1,a\n"})
    sh(
        "ln -s table.csv link; mkdir -m 700 hollow; setfattr -n user.unit -v metres noise.bin\n"
        "touch -d @1000000000.5 text.txt; chown 7:8 text.txt\n"
        f"truncate -s {SPARSE_SIZE} sparse; echo end >>sparse",
        cwd=repo / "@main",
    )
    (directory / "source").mkdir()
    (directory / "source/outside.txt").write_text("outside")
    lakefuse("import", directory / "source", repo / "@main/imported")
    repo.commit("main", "Start", metadata={"source": "sample"}, author="someone")
    repo.act("main", "tag", "first")
    repo.write("side", {"table.csv": "id,x\n1,a\n2,c\n"})
    repo.commit_files("main", {"table.csv": "id,x\n1,b\n"}, "Change a value")
    repo.commit_files("side", {"table.csv": COMMITTED["table.csv"]}, "Add a row")
    repo.merge("side", strategy="source")
    repo.act("main", "revert", repo.commit_files("main", {"mistake": "1"}))
    repo.commit_files("main", {"mistake": "2"})
    repo.act("main", "rollback", "main~1")
    for number in range(30):
        repo.commit_files("main", {"counter": str(number)})
    os.chmod(repo / "@side", 0o750)
    sh("sort -r @main/table.csv > @main/sorted.txt", cwd=repo)
    repo.commit("main", "Sort")


def _other_repos(mount, directory):
    mount.repo("sales").commit_files("main", {"a.csv": "a", "b.csv": "b"})
    (directory / "job.sh").write_text('cp "$LAKEFUSE_IN"/s/* "$LAKEFUSE_OUT"; echo copied\n')
    (directory / "pipeline.toml").write_text(PIPELINE)
    lakefuse("pipeline", "apply", mount, directory / "pipeline.toml")
    lakefuse("flush", mount / "sales/@main", "--run", process_group=0)
    mount.repo("dropped").commit_files("main", {"a": "a"})
    lakefuse("repo", "delete", mount / "dropped", "--yes")


def _collection(repo):
    collected = repo.commit_files("doomed", {"table.csv": "id,x\n9,z\n"}, "Doomed")
    lakefuse("branch", "--delete", "--force", repo / "@doomed")
    assert lakefuse_json("gc", repo, "--grace", "0")["bytes_freed"]
    return collected


def _staging(mount, directory):
    repo = mount.repo("hr")
    repo.commit_files("work", {"unmerged": "so that staging needs a lease"})
    repo.write("work", {"new.txt": "new", "empty": None})
    lakefuse("import", "--copy", directory / "source", repo / "@work/copied")
    sh(
        "ln new.txt linked.txt; mkfifo pipe; mv many moved; truncate -s 10 text.txt; chmod 600 counter\n"
        "printf patch | dd of=noise.bin bs=1 seek=1000 conv=notrunc; printf more >>noise.bin\n"
        "ln -s new.txt alias",
        cwd=repo / "@work",
    )
    sh("cat @main/table.csv > @work/made.csv", cwd=repo)
    eventually(lambda: any((directory / "store").glob("repos/*/leases/*")))
    mount.remount()
    repo.write("work", {"last.txt": STAGED["last.txt"]})


def write(directory):
    os.environ.update(
        XDG_DATA_HOME=str(directory / "data"), LAKEFUSE_ANCHOR=f"file:{directory}/anchors.jsonl"
    )
    with Store(open_storage(directory / "store"), directory / "scratch", create=True) as store:
        store.journal.append("root@example", lambda _: [Required()])
    mount = Mount(directory, directory / "store", (), {})
    try:
        mount.start()
        _history(mount, directory)
        _other_repos(mount, directory)
        repo = mount.repo("hr")
        recorded = {
            "collected": _collection(repo),
            "anchored_hash": lakefuse_json("anchor", repo / "@main/table.csv")["anchored_hash"],
            "history": os.listdir(repo / "history/main"),
            "content_id": lakefuse_json("content_id", repo / "@main")["content_id"],
        }
        _staging(mount, directory)
    finally:
        mount.destroy()
    (directory / "recorded.json").write_text(json.dumps(recorded, indent=1))
    (directory / "state/log").unlink()


if __name__ == "__main__":
    if socket.gethostname() != "example":
        # Commits name their machine, and provenance holds this command line.
        script = 'hostname example && PATH="$0:$PATH" exec python -m tests.format.write_sample "$1"'
        sys.exit(subprocess.call(["unshare", "--uts", "sh", "-c", script, BIN, sys.argv[1]]))
    place, archive = Path("/tmp/lakefuse-sample"), Path(sys.argv[1]).resolve()
    place.mkdir()
    try:
        os.chdir(place)
        write(place)
        with tarfile.open(archive, "x:xz") as packed:
            for name in ("store", "state", "anchors.jsonl", "recorded.json"):
                packed.add(name)
    finally:
        shutil.rmtree(place)
