"""A program that uses only what the first release documented: `python released_program.py MOUNTPOINT`.

What it prints holds no id and no time, so that every release must print the same.
"""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import lakefuse

repo = Path(sys.argv[1]) / "hr"
os.chdir(repo.parent)
repo.mkdir()


def command(line):
    done = subprocess.run(["lakefuse", *line.split(), "--json"], capture_output=True, text=True)
    print(line, done.returncode)
    return json.loads(done.stdout)


def attempt(action, *arguments, **keywords):
    try:
        action(*arguments, **keywords)
    except lakefuse.LakeError as error:
        print(type(error).__name__, error.code, error.errno, error.details.get("conflicts"))


main = lakefuse.ref(repo / "@main")
(main / "t.csv").write_text("id,x\n1,a\n")
print(main.status() == [lakefuse.Change("t.csv", "added")])
first = main.commit("Start", metadata={"source": "export"}, author="ann")
attempt(main.commit, "Again")
side = pickle.loads(pickle.dumps(main.branch("side")))
for ref, value in ((main, "b"), (side, "c")):
    (ref / "t.csv").write_text(f"id,x\n1,{value}\n")
    ref.commit(f"Set {value}")
print([(one.path, one.change) for one in main.diff(side)])
attempt(main.merge, side)
attempt(main.merge, side, strategy="source", expect=first)
main.merge(side, resolve={"t.csv": "source"})
main.revert(main.head, parent=1)
main.rollback(first, "Go back")
main.tag("v1").delete()
side.delete(force=True)
(main / "scratch").write_text("scratch")
main.reset("scratch")
subprocess.run("sort -r t.csv > sorted.csv", shell=True, cwd=main, start_new_session=True, check=True)
(main / ".lakefuse/commit").write_text("Sort")
os.setxattr(main, "user.lakefuse.tag", b"v2")

print(len(main.log()), [one.author for one in main.log(metadata={"source": "export"})])
print(main.blame("t.csv").message, main.pin().content_id("t.csv"))
print([one["path"] for one in main.provenance("sorted.csv")["inputs"]])
print([one["label"] for one in main.lineage("t.csv")["versions"]])
print(json.loads(os.getxattr(main / "sorted.csv", "user.lakefuse.blame.json"))["message"])
print(sorted(os.listdir(repo)), sorted(os.listdir(main)))

print([one["change"] for one in command("diff hr/@main~1 hr/@main")["changes"]])
print([one["action"] for one in command("audit hr")["entries"]])
print([one["path"] for one in command("impact hr/@main/t.csv")["outputs"]])
print(command("commit hr/@v2 -m Refused")["error"])
print(command("fsck hr --read-data")["ok"], command("gc hr --dry-run")["ok"])
