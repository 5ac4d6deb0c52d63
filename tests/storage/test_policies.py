"""Every feature, under the IAM policies that docs/storage.md gives. MinIO enforces them."""

import json
import re

import pytest

from lakefuse.storage.remote import StoreDenied
from tests.support.commands import sh
from tests.support.faults.proxy import FaultyProxy
from tests.support.programs import CHECKOUT

pytestmark = pytest.mark.slow

WRITING = """
mkdir hr hr/@work sales
printf 'id,pay\\n1,10\\n' > hr/@work/staff.csv
sort hr/@work/staff.csv > hr/@work/sorted.csv
echo 'protected = ["release"]' | lakefuse config hr -
lakefuse import "$SOURCE" hr/@work/in --copy
lakefuse share hr/@work
lakefuse cp hr/@work/staff.csv lakefuse://hr/@work/copy.csv
lakefuse commit hr/@work -m 'Add staff'
python -c '
import lakefuse
work = lakefuse.ref("lakefuse://hr/@work")
with work.transaction("Add a note") as tx:
    (tx / "note").write_text("1")
(work / "scratch").write_text("1")
(work / "scratch").unlink()
main = lakefuse.ref("lakefuse://hr/@main")
main.tag("v0")
main.merge(work)
main.rollback("v0")
main.revert("main")
work.delete(force=True)
'
lakefuse anchor hr/@main/staff.csv
mkdir hr/@gone; head -c 99999 /dev/urandom > hr/@gone/junk; echo Junk > hr/@gone/.lakefuse/commit
lakefuse branch --delete --force hr/@gone
echo 1 > sales/@main/a; echo A > sales/@main/.lakefuse/commit
for name in first second; do
    printf 'name = "%s"\\ncommand = "cp -r $LAKEFUSE_IN/a $LAKEFUSE_OUT"\\n[inputs.a]\\nrepo = "%s"\\n' \\
        $name ${last:-sales} > "$SCRATCH/$name.toml"
    lakefuse pipeline apply . "$SCRATCH/$name.toml"; last=$name
done
lakefuse flush sales/@main --run
cat second/@main/a/a/a
mkdir empty; lakefuse repo delete empty --yes
lakefuse check-store "$LAKEFUSE_STORE"
"""
READING = """
cat hr/@main/in/x hr/@main/note
lakefuse log hr/@main; lakefuse audit hr; lakefuse fsck hr --read-data
lakefuse provenance hr/@main/sorted.csv
lakefuse lineage hr/@main/staff.csv; lakefuse verify hr/@main/staff.csv
lakefuse diff --patch lakefuse://hr/@v0 lakefuse://hr/@main
lakefuse pipeline list .
lakefuse get "$LAKEFUSE_STORE" hr/@main/note "$SCRATCH/note"
"""


def test_each_policy_allows_what_it_is_said_to(minio_server, minio_store, use_store, mounts, tmp_path):
    bucket, prefix = minio_store.url.split("/", 3)[2:]
    page = (CHECKOUT / "docs/storage.md").read_text()
    page = page.replace(":::data/lake/", f":::{bucket}/{prefix}/").replace(":::data", f":::{bucket}")
    blocks = map(json.loads, re.findall("```json\n(.*?)```", page, re.DOTALL))
    reader, writer, collector = (block["Statement"] for block in blocks if "Statement" in block)
    (tmp_path / "source").mkdir()
    (tmp_path / "source/x").write_text("imported")
    variables = {"LAKEFUSE_STORE": minio_store.url, "SOURCE": f"{tmp_path}/source", "SCRATCH": str(tmp_path)}

    with FaultyProxy(minio_store.endpoint) as proxy:

        def run(statements, script, *flags):
            keys = minio_server.limited_to({"Statement": statements})
            store = use_store(minio_store.through(proxy.endpoint).with_env(**keys))
            mount = mounts(*flags, store=store)
            printed = sh(script, cwd=mount.path, env=variables).stdout
            mount.unmount()
            # Not even a refusal that lakefuse shrugs off, since that would leave litter in the bucket.
            assert proxy.denied == []
            return store, printed

        store, _ = run(writer, WRITING)
        _, printed = run(reader, READING, "--read-only")
        assert printed.startswith("imported1") and (tmp_path / "note").read_text() == "1"
        _, printed = run(writer + collector, "lakefuse gc . --grace 0 --json; lakefuse fsck hr >&2")
        assert json.loads(printed)["bytes_freed"] > 99_000
        storage = store.open()
        for item in storage.list():
            if re.search("/(journal|packs)/|lakefuse.json", item.key):
                with pytest.raises(StoreDenied):
                    storage.delete(item.key)
