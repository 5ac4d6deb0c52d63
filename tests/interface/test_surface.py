"""The lists beside this file have all that programs may depend on, each what one release added.

A line is never removed. `released.txt` is the first release's.
"""

import dataclasses
import inspect
import json
import os
import pkgutil
from importlib import import_module
from pathlib import Path

import click
import pytest

import lakefuse as package
from lakefuse.cli.main import lakefuse as main_command
from lakefuse.operations.table import table
from tests.support.commands import lakefuse, sh
from tests.support.demo import demo_lake
from tests.support.gateway import Gateway
from tests.support.programs import require
from tests.support.provenance import require_namespaces

LISTS = sorted(Path(__file__).parent.glob("released*.txt"))

SALARIES = "mnt/hr/@main/Salaries.csv"
PART = "mnt/hr/@main/partitioned_data/department=Sales/part-0.csv"
ANSWERS = {
    "head": "head mnt/hr/@main",
    "status": "status mnt/hr/@raise",
    "log": "log mnt/hr/@main",
    "blame": f"blame {SALARIES}",
    "content_id": f"content_id {SALARIES}",
    "diff": "diff mnt/hr/@main~1 mnt/hr/@main",
    "audit": "audit mnt/hr",
    "compare": f"compare {SALARIES} mnt/hr/@raise/Salaries.csv",
    "blame --row": f"blame {SALARIES} --row id=101",
    "log --row": f"log {SALARIES} --row id=101 --column salary",
    "provenance": f"provenance {PART}",
    "provenance --recursive": "provenance mnt/margin/@main/margin.csv --recursive",
    "impact": "impact mnt/hr/@main/Employees.csv",
    "lineage": f"lineage {SALARIES}",
    "anchor": f"anchor {SALARIES}",
    "verify": f"verify {SALARIES}",
    "pipeline apply": "pipeline apply mnt samples/revenue.toml",
    "pipeline list": "pipeline list mnt",
    "flush": "flush mnt/sales/@main --run",
    "config": "config mnt/hr",
    "import": "import samples mnt/hr/@ingest1/imported",
    "get": "get store hr/@main copy",
    "fsck": "fsck mnt/hr",
    "gc": "gc mnt/hr --dry-run",
    "stats": "stats mnt",
    "an action": "commit mnt/hr/@raise -m Change",
    "a refusal": "commit mnt/hr/@raise -m Again",
    "repo delete": "repo delete mnt/sales --yes",
}

ML = "mnt/ml/@main"
PREPARE_ML = f"""
    ssh-keygen -q -t ed25519 -N '' -f key
    mkdir mnt/ml; cd {ML}
    printf 'id,label\\n1,cat\\n' > labels.csv; echo '{{"accuracy": 0.5}}' > metrics.json; echo one > notes.txt
    echo ann > ann; echo ann > copy; echo Start > .lakefuse/commit
    for step in 'sort labels.csv > model' 'grep cat labels.csv > cats' 'wc labels.csv > edited'
    do setsid -w sh -c "$step"; done; setsid -w sh -c 'wc ann > size'
    setsid -w sh -c 'sort labels.csv > /dev/null; echo done > note'
    echo Train > .lakefuse/commit; mkdir ../@fix ../@clash
    for side in fix clash; do
        cd ../@$side; printf 'id,label\\n1,%s\\n' $side > labels.csv; echo $side > notes.txt
        echo Relabel > .lakefuse/commit
    done"""
SINCE_0_2 = {
    "ls": f"ls {ML}",
    "prefetch": f"prefetch {ML}",
    "refs": "refs mnt/ml",
    "metrics": f"metrics {ML}/metrics.json mnt/ml/@fix/metrics.json",
    "diff --patch": f"diff {ML} mnt/ml/@fix --since-base --patch",
    "merge --dry-run": f"merge mnt/ml/@fix~0 {ML} --dry-run",
    "merge --rows": "merge mnt/ml/@fix~0 mnt/ml/@clash --rows --key id --dry-run",
    "stale": "stale mnt/ml/@fix",
    "refresh --dry-run": "refresh mnt/ml/@fix --dry-run",
    "refresh": "refresh mnt/ml/@fix --yes",
    "anchor": f"anchor {ML}/model",
    "attest": f"attest {ML}/model --key key --output proof.json",
    "verify --proof": f"verify --proof proof.json --key key.pub {ML}/model",
    "verify --recursive": f"verify {ML}/model --recursive",
    "usage": "usage mnt/ml",
    "purge": f"purge {ML}/ann --reason Asked --yes",
    "mirror": "mirror store mirror --repo ml",
    "fsck --repair": "fsck mnt/ml --repair --from mirror",
    "check-store": "check-store store",
    "mkdir": "mkdir lakefuse://ml/@load --store store",
    "cp": "cp key.pub lakefuse://ml/@load/a --store store",
    "mv": "mv lakefuse://ml/@load/a lakefuse://ml/@load/b --store store",
    "rm": "rm lakefuse://ml/@load/b --store store",
}
MAY_FAIL = {"a refusal", "merge --rows", "refresh --dry-run", "refresh", "verify --recursive"}
USERS_KEYS = {"metadata", "key", "old", "new", "values"}
VARYING = {"actions", "errors", "latency", "lock_file"}
"""What is in these depends on what the mount has happened to do, or on where the test runs."""


def commands(command=main_command, name="lakefuse"):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for below in command.list_commands(context):
            yield from commands(command.get_command(context, below), f"{name} {below}")


def command_line():
    for name, command in commands():
        yield f"command {name}"
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        yield from (f"command {name} argument {at}" for at in range(1, len(arguments) + 1))
        for option in (one for one in command.params if isinstance(one, click.Option) and not one.hidden):
            yield from (f"command {name} {flag}" for flag in option.opts)
            yield from (
                f"command {name} {option.opts[-1]} {one}" for one in getattr(option.type, "choices", ())
            )


def python():
    for name in package.__all__:
        thing = getattr(package, name)
        yield f"python {name}"
        if dataclasses.is_dataclass(thing):
            yield from (f"python {name}.{field.name}" for field in dataclasses.fields(thing))
        members = {"": thing} if inspect.isfunction(thing) else {f".{k}": v for k, v in vars(thing).items()}
        for member, value in members.items():
            if not member.startswith("._"):
                yield f"python {name}{member}"
                parameters = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
                for at, one in enumerate(one for one in parameters if one.name != "self"):
                    yield f"python {name}{member}({'*' if one.kind is one.KEYWORD_ONLY else at}, {one.name})"


def errors():
    for module in pkgutil.walk_packages(package.__path__, "lakefuse."):
        if not module.name.endswith("__main__") and ".samples" not in module.name:
            found = (one for one in vars(import_module(module.name)).values() if isinstance(one, type))
            yield from (f"error {one.code}" for one in found if issubclass(one, package.LakeError))


def actions():
    for operation in table().values():
        if operation.kind != "command":
            yield f"xattr user.lakefuse.{operation.name}"
        if operation.kind == "action":
            yield from (f"value {operation.name} {field}" for field in operation.arguments.__struct_fields__)


def fields(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    for key, below in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        if key not in USERS_KEYS | VARYING:
            yield from fields(below, f"{path}.{key}")


def on_a_mount(directory):
    require_namespaces()
    require("ssh-keygen")
    with demo_lake(directory) as (mountpoint, _):
        yield from (f"control file {name}" for name in os.listdir(mountpoint / "hr/@main/.lakefuse"))
        sh("sed -i '1s/$/,bonus/; 2,$s/$/,1/; s/^101,6/101,7/; $d' mnt/hr/@raise/Salaries.csv", cwd=directory)
        yield from answers(ANSWERS, directory)
        sh(PREPARE_ML, cwd=directory)
        sh("echo more >> mnt/ml/@fix/edited", cwd=directory)
        yield from answers(SINCE_0_2, directory)
        with Gateway(directory / "gateway", directory / "store") as gateway:
            yield from (f"json gateway: {field}" for field in fields(gateway.said))


def answers(lines, directory):
    for name, line in lines.items():
        done = lakefuse(*line.split(), "--json", cwd=directory, check=name not in MAY_FAIL)
        yield from (f"json {name}: {field}" for field in fields(json.loads(done.stdout)))


def test_nothing_released_is_gone_and_nothing_new_is_unlisted(tmp_path):
    present = {*command_line(), *python(), *errors(), *actions(), *on_a_mount(tmp_path / "demo")}
    released = {line for path in LISTS for line in path.read_text().splitlines()}
    (tmp_path / "unlisted.txt").write_text("".join(f"{line}\n" for line in sorted(present - released)))
    assert sorted(released - present) == [], "programs may depend on these"
    assert sorted(present - released) == [], f"add {tmp_path}/unlisted.txt to the next release's list"


@pytest.mark.parametrize(
    "name", [name for name, command in commands() if not isinstance(command, click.Group)]
)
def test_help_gives_an_example_and_every_command_takes_json(name):
    command = dict(commands())[name]
    shown = command.get_help(click.Context(command))
    assert name in shown.partition("Example:")[2]
    assert "--json" in shown


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("lakefuse mer", "merge"),
        ("lakefuse commit --allow-e", "--allow-empty"),
        ("lakefuse pipeline ap", "apply"),
    ],
)
@pytest.mark.slow
def test_bash_completes(typed, offered):
    script = f"""eval "$(_LAKEFUSE_COMPLETE=bash_source lakefuse)"
    COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
    _lakefuse_completion lakefuse; echo "${{COMPREPLY[@]}}" """
    assert sh(script).stdout.split() == [offered]
