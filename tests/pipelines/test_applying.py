"""A bad pipeline is refused when it is applied, and the error names the field."""

import os

import pytest

from lakefuse.errors import LakeError
from lakefuse.pipelines.spec import read_pipeline
from tests.support.commands import lakefuse

pytestmark = pytest.mark.slow

INPUT = '\n[inputs.a]\nrepo = "r"\n'
HEAD = 'name = "p"\ncommand = "true"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name = ", "not valid TOML"),
        ('command = "true"' + INPUT, "name: it is missing"),
        ('name = "a/b"\ncommand = "true"' + INPUT, "name: 'a/b' cannot name a repo"),
        ('name = "p"' + INPUT, "command: it is missing"),
        ('name = "p"\ncommand = " "' + INPUT, "command: it is blank"),
        ('name = "p"\ncommand = ["ls"]' + INPUT, "command: expected `str`"),
        (HEAD, "inputs: it is missing"),
        (HEAD + "[inputs]", "inputs: a pipeline needs at least one"),
        (HEAD + 'inputs = "r"', "inputs: expected"),
        (HEAD + '[inputs]\na = "r"', "inputs.a: expected"),
        (HEAD + "comand = 1" + INPUT, "comand: there is no such field"),
        (HEAD + "retries = -1" + INPUT, "retries: expected"),
        (HEAD + 'timeout = "soon"' + INPUT, "timeout: 'soon' is not a duration"),
        (HEAD + "timeout = nan" + INPUT, "timeout: it must be above zero"),
        (HEAD + 'code = "a.py"' + INPUT, "code: expected"),
        (HEAD + 'code = ["absent.py"]' + INPUT, "code: cannot read .*absent.py"),
        (HEAD + 'code = ["../a.py"]' + INPUT, "code: '../a.py' is not below"),
        (HEAD + "[inputs.a]", "inputs.a.repo: it is missing"),
        (HEAD + '[inputs."../a"]\nrepo = "r"', r"inputs.\.\./a: this cannot name an input"),
        (HEAD + INPUT + 'glob = "/[a"', "inputs.a.glob: .* never closed"),
        (HEAD + INPUT + "glob = 1", "inputs.a.glob: expected"),
        (HEAD + INPUT + 'brunch = "x"', "inputs.a.brunch: there is no such field"),
    ],
)
def test_a_bad_file(tmp_path, text, message):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(LakeError, match=message):
        read_pipeline(tmp_path / "p.toml")


def test_missing_inputs_cycles_and_repos_in_use(lake):
    lake.mount.repo("source").commit_files("main", {"f": "1"})
    lake.mount.repo("staged").write("main", {"f": "1"})
    lake.mount.repo("empty")
    lake.apply("one", "true", {"a": "source", "b": "empty"})
    lake.apply("two", "true", {"a": "one"})
    before = lake.mount.call("pipeline_list")
    for name, inputs, message in [
        ("new", {"a": "absent"}, "inputs.a.repo: there is no repo 'absent'"),
        ("new", {"a": {"repo": "source", "branch": "x"}}, "inputs.a.branch: source has no branch 'x'"),
        ("new", {"a": "new"}, "inputs.a.repo: it makes a cycle"),
        ("one", {"a": "source", "b": "two"}, "inputs.b.repo: it makes a cycle"),
        ("empty", {"a": "two"}, "inputs.a.repo: it makes a cycle"),
        ("source", {"a": "empty"}, "name: the repo source exists"),
        ("staged", {"a": "empty"}, "name: the repo staged exists"),
    ]:
        with pytest.raises(LakeError, match=message):
            lake.apply(name, "true", inputs)
    refused = lakefuse(
        "pipeline", "apply", lake.mount, lake.file("new", "true", {"a": "absent"}), check=False
    )
    assert refused.returncode == 1 and "error: inputs.a.repo" in refused.stderr
    assert sorted(os.listdir(lake.mount)) == ["empty", "one", "source", "staged", "two"]
    assert lake.mount.call("pipeline_list") == before


def test_code_keeps_its_directories_and_modes_and_a_run_cannot_spoil_it_for_the_next(lake):
    lake.mount.repo("source").commit_files("main", {"1": "", "2": ""})
    (lake.directory / "lib/__pycache__").mkdir(parents=True)
    (lake.directory / "lib/__pycache__/x").touch()
    (lake.directory / "lib/tool").write_text('#!/bin/sh\nfind . -type f > "$LAKEFUSE_OUT/$1"; touch litter')
    (lake.directory / "lib/tool").chmod(0o755)
    file = lake.file("p", 'lib/tool $(ls "$LAKEFUSE_IN/a")', {"a": {"repo": "source", "glob": "/*"}})
    file.write_text(file.read_text().replace("code = []", 'code = ["./lib/"]'))
    lakefuse("pipeline", "apply", lake.mount, file)
    assert lake.outputs(lake.run("source/@main"))["p"] == {"1": "./lib/tool\n", "2": "./lib/tool\n"}
