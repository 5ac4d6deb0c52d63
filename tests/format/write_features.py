"""Write the sample of release 0.2.0: `python -m tests.format.write_features ARCHIVE`, as root.

It has the lake of `write_sample`, and under `features/` one more with all that this release added.
"""

import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lakefuse.lake.opening import open_lake
from lakefuse.lake.options import Options
from lakefuse.session.in_process import InProcess
from tests.format import write_sample
from tests.format.write_sample import NOISE, TEXT
from tests.support.commands import BIN, lakefuse, sh
from tests.support.gateway import Gateway
from tests.support.mounts import Mount

SETTINGS = """protected_tags = ["model-*"]
protected = ["release"]
separate_merger = true

[[table]]
paths = "*.csv"
key = ["id"]
merge = "rows"

[[retain]]
paths = "daily"
versions = 1
"""
SECRET = NOISE[:200][::-1]
SHARED = {"kept": b"kept", "uploaded": b"uploaded", "handed": b"handed", "later/text.txt": TEXT}
"""What `team/@main` shows on any machine. The first two are committed."""

_LEFT_OPEN = """
import os, subprocess, lakefuse
main = lakefuse.ref("lakefuse://team/@main")
with main.transaction("Add a file") as transaction:
    (transaction / "kept").write_text("kept")
with main.transaction("Never ends") as transaction:
    subprocess.run(["lakefuse", "cp", "features/unfinished", str(transaction / "unfinished")], check=True)
    os._exit(0)
"""


def _offloaded(directory):
    with open_lake(Options(str(directory / "store"), state=directory / "state")) as lake:
        files = InProcess(lake, None).files
        files.mkdir("large", 0o755)
        files.write_bytes("large/@main/offloaded", NOISE)
        assert lake.room.offload(1)


def _history(mount, directory):
    repo = mount.repo("hr")
    mount.call("config", "hr", settings=SETTINGS)
    repo.commit_files("main", {"t.csv": "id,a,b\n1,x,x\n", "d/a": "a", "daily": "monday", "ann": SECRET})
    repo.commit_files("left", {"t.csv": "id,a,b\n1,L,x\n"})
    repo.commit_files("right", {"t.csv": "id,a,b\n1,x,R\n"})
    repo.merge("left", squash=True, message="Squash")
    repo.merge("right")
    sh("ln -s d link; cat link/a > joined; ls d > names", cwd=repo / "@main")
    repo.commit("main")
    _attest(repo / "@main/joined", directory)
    repo.commit_files("main", {"daily": "tuesday"})
    for branch in ("left", "right"):
        lakefuse("branch", "--delete", "--force", repo / f"@{branch}")
    lakefuse("gc", repo, "--grace", "0")
    lakefuse("purge", repo / "@main/ann", "--reason", "Asked to", "--yes")
    for number in range(128):
        repo.commit_files("main", {"counter": str(number)})
    lakefuse("gc", repo)
    sh("ls d > staged-names", cwd=repo / "@main")


def _attest(path, directory):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / "key").touch(0o600)
    (directory / "key").write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (directory / "key.pub").write_bytes(public)
    lakefuse("attest", path, "--key", directory / "key", "--output", directory / "proof.json")


def _shared(mount, directory):
    repo = mount.repo("team")
    with Gateway(directory / "gateway", directory / "store") as gateway:
        gateway.client().put_object(Bucket="team", Key="main/uploaded", Body=SHARED["uploaded"])
    repo.commit("main")
    (directory / "unfinished").write_text("unfinished")
    subprocess.run(["python", "-c", _LEFT_OPEN], check=True)
    repo.head()
    repo.write("main", {"handed": SHARED["handed"], "dropped": "dropped"})
    repo.act("main", "share", ".")
    repo.write("main", {"mine": "mine"})
    mount.kill()
    (directory / "text.txt").write_bytes(TEXT)
    lakefuse("cp", directory / "text.txt", "lakefuse://team/@main/later/text.txt")
    lakefuse("rm", "lakefuse://team/@main/dropped")


def write(directory):
    os.environ.update(LAKEFUSE_STORE=str(directory / "store"), XDG_CACHE_HOME=str(directory / "cache"))
    del os.environ["LAKEFUSE_ANCHOR"]
    mount = Mount(directory, directory / "store", (), {})
    _offloaded(directory)
    try:
        mount.start()
        _history(mount, directory)
        _shared(mount, directory)
    finally:
        mount.destroy()
    (directory / "state/log").unlink()


if __name__ == "__main__":
    place, archive = Path("/tmp/lakefuse-sample"), Path(sys.argv[1]).resolve()
    if socket.gethostname() != "example":
        # Commits name their machine, and provenance holds this command line.
        script = 'hostname example && PATH="$0:$PATH" exec python -m tests.format.write_features "$1"'
        sys.exit(subprocess.call(["unshare", "--uts", "sh", "-c", script, BIN, sys.argv[1]]))
    place.mkdir()
    try:
        os.chdir(place)
        write_sample.write(place)
        write(place / "features")
        with tarfile.open(archive, "x:xz") as packed:
            for name in ("store", "state", "anchors.jsonl", "recorded.json"):
                packed.add(name)
            for name in ("store", "state", "proof.json", "key.pub"):
                packed.add(f"features/{name}")
    finally:
        shutil.rmtree(place)
