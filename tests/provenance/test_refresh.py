"""`lakefuse refresh`, on a real mount."""

import json
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provenance.test_jobs import Terminal
from tests.provenance.test_stale_model import Model
from tests.support.commands import BIN, environment, lakefuse, lakefuse_json, sh
from tests.support.mounts import eventually
from tests.support.programs import CHECKOUT, require
from tests.support.provenance import JobRepo, require_namespaces

pytestmark = pytest.mark.slow

PETS = ["features", "split", "train", "evaluate", "report"]


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    require_namespaces()


def refresh(path, *flags, status=0):
    done = lakefuse("refresh", path, "--yes", "--json", *flags, check=False, process_group=0)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def commands(answer):
    return [step["command"] for step in answer["ran"]]


def reasons(answer):
    return {one["path"]: one["reason"] for one in answer["skipped"]}


def outdated(repo, ref="main"):
    return {one["path"] for one in repo.mount.call("stale", f"{repo.name}/@{ref}")["outputs"]}


def type_each(directory, *lines):
    """Each as a job of its own, as if it were typed."""
    for line in lines:
        sh(line, cwd=directory)


def contents(directory):
    listed = sh("find . -type f -exec sha256sum {} +", cwd=directory).stdout
    return {line[68:]: line[:64] for line in listed.splitlines()}


def test_one_label_is_fixed_among_two_thousand_images(mounts, tmp_path):
    repo, scratch = JobRepo(mounts(), "ml"), tmp_path / "scratch"
    scratch.mkdir()
    fix = "sed -i /^0007/s/cat/dog/ labels.csv"
    build = [f"python pets.py {step}" for step in PETS]
    repo.sh("rm a b c d")
    for directory in (scratch, repo.main):
        sh(f"python {CHECKOUT}/lakefuse/demo/samples/make_pets.py .", cwd=directory)
    type_each(repo.main, *build)
    head, built = repo.commit("main"), contents(repo.main)

    (branch := repo / "@fix").mkdir()
    repo.sh(fix, "fix")
    listed = {one["path"]: one for one in lakefuse_json("stale", branch)["outputs"]}
    assert listed.keys() == {"train.csv", "test.csv", "model.json", "scores.json", "report.txt"}
    assert [one["path"] for one in listed["train.csv"]["because"]] == ["labels.csv"]

    answer = refresh(branch)
    assert [step["outputs"] for step in answer["ran"]] == [
        ["test.csv", "train.csv"], ["model.json"], ["scores.json"], ["report.txt"],
    ]  # fmt: skip
    type_each(scratch, fix, *build)
    assert contents(branch) == contents(scratch) != built
    assert (repo.head(), repo.status(), contents(repo.main)) == (head, {}, built)
    repo.commit("fix")
    elsewhere = JobRepo(mounts(), "ml")
    assert outdated(repo, "fix") == outdated(elsewhere, "fix") == outdated(elsewhere) == set()

    for flags, most in (([], 15), (["--recursive"], 30)):
        shown = lakefuse("provenance", branch / "features.csv", *flags).stdout
        assert len(shown.splitlines()) <= most and "images/ (2,000 files)" in shown
    assert len(lakefuse("provenance", branch / "model.json", "-r", "--all").stdout.splitlines()) > 2000


def test_it_shows_its_plan_and_asks(job_repo):
    type_each(job_repo.main, "cp a x", "cp x y", "echo new > a")
    planned = lakefuse("refresh", job_repo.main, "--dry-run").stdout
    assert planned.index("cp a x") < planned.index("a was modified") < planned.index("cp x y")
    declined = lakefuse("refresh", job_repo.main, input="n\n", check=False)
    assert (declined.returncode, planned in declined.stderr, job_repo.text("x")) == (1, True, "a\n")
    assert "ran 2 steps" in lakefuse("refresh", job_repo.main / "y", input="y\n", process_group=0).stdout
    assert (job_repo.text("y"), outdated(job_repo)) == ("new\n", set())
    assert refresh(job_repo.main) == {"ran": [], "failed": [], "skipped": []}


def test_a_long_command_is_cut_in_text_and_whole_in_json(job_repo):
    script = f"cat a > x; : {'padding' * 100}; grep -q a a"
    type_each(job_repo.main, script, "cp x y", "echo new > a")
    for words in (["provenance"], ["refresh", "--dry-run"], ["refresh", "--yes"]):
        done = lakefuse(*words, job_repo.main / ("y" if words[1:] else "x"), check=False)
        shown = done.stdout + done.stderr
        assert "cat a > x" in shown and "padding" * 25 not in shown
        assert words == ["provenance"] or ("grep -q a a" in shown and "is cut short here" in shown)
    for words in (["provenance", "--json"], ["provenance", "--all"], ["refresh", "--dry-run", "--json"]):
        assert script in lakefuse(*words, job_repo.main / "x").stdout


def test_a_step_whose_inputs_came_out_the_same_is_in_no_list(job_repo):
    type_each(job_repo.main, "wc -l a > count", "cp count report")
    job_repo.commit("main")
    job_repo.sh("echo z > a")
    answer = refresh(job_repo.main)
    assert ([step["outputs"] for step in answer["ran"]], answer["skipped"]) == ([["count"]], [])
    job_repo.commit("main")
    assert outdated(job_repo) == set()


def test_independent_steps_run_side_by_side(job_repo, tmp_path):
    meet = "touch {0}/{1}; timeout 20 sh -c 'until [ -e {0}/{2} ]; do sleep 0.01; done'; cp a {1}"
    (tmp_path / "y").touch()
    type_each(job_repo.main, meet.format(tmp_path, "x", "y"), meet.format(tmp_path, "y", "x"), "echo z > a")
    sh(f"rm {tmp_path}/[xy]")
    assert len(refresh(job_repo.main)["ran"]) == 2


def test_a_failed_step_leaves_its_old_outputs_and_its_dependants(job_repo):
    type_each(job_repo.main, "cp a x; echo > junk-$(cat a); grep -q a a", "cp x y", "cp a z", "echo q > a")
    answer = refresh(job_repo.main, status=1)
    assert (commands(answer), [one["exit_code"] for one in answer["failed"]]) == (["cp a z"], [1])
    assert reasons(answer).keys() == {"y"} and "failed" in reasons(answer)["y"]
    assert [job_repo.text(name) for name in "xyz"] == ["a\n", "a\n", "q\n"]
    assert "junk-q" not in job_repo.status() and {"x", "y"} <= outdated(job_repo)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_step_leaves_its_old_outputs(job_repo, tmp_path, number):
    pid = tmp_path / "pid"
    type_each(job_repo.main, f"cp a x; grep -q a a || {{ echo $$ > {pid}; exec sleep 20; }}", "echo q > a")
    command = [BIN / "lakefuse", "refresh", job_repo.main, "--yes"]
    with subprocess.Popen(command, env=environment(), process_group=0, stderr=subprocess.DEVNULL) as client:
        step = int(eventually(lambda: pid.exists() and pid.read_text()))
        client.send_signal(number)
    if number == signal.SIGKILL:
        os.kill(step, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{step}/cwd"), seconds=10)
    assert (client.returncode != 0, job_repo.text("x"), outdated(job_repo)) == (True, "a\n", {"x"})


def test_it_writes_only_to_the_branch_that_it_was_given(job_repo, tmp_path):
    other, script = JobRepo(job_repo.mount), tmp_path / "join.py"
    script.write_text(
        f"import os; open('{job_repo.main}/out', 'w').write(open('{job_repo.main}/a').read()"
        f" + open('{other.main}/b').read() + os.environ.get('LAKEFUSE_REF', ''))"
    )
    sh(f"exec python {script}")
    head = job_repo.commit("main")
    (job_repo / "@fix").mkdir()
    for text in ("one", "two"):
        job_repo.sh(f"echo {text} > a", "fix")
        assert commands(refresh(job_repo / "@fix")) == [f"python {script}"]
        assert job_repo.text("out", "fix") == f"{text}\nb\nfix"
    script.write_text(
        f"import os; exit(os.system('echo > {other.main}/b || lakefuse tag {other.main} v1') != 0)"
    )
    assert len(refresh(job_repo / "@fix", status=1)["failed"]) == 1
    assert (job_repo.head(), job_repo.status(), other.status()) == (head, {}, {})
    assert not (other / "@v1").exists()
    assert refresh(job_repo / "@main~0", status=1)["error"] == "read_only"


def test_a_step_may_ask_questions(job_repo):
    other = JobRepo(job_repo.mount)
    other.sh("printf 'id,n\\n1,2\\n' > t.csv")
    other.commit("main")
    questions = [
        "refs .", "audit .", "lineage a --canonical", f"usage {other.path}",
        f"blame {other.main}/t.csv --row id=1",
    ]  # fmt: skip
    script = " && ".join(f"lakefuse {one} > /dev/null" for one in questions)
    job_repo.sh(f"{script} && cat a > out")
    job_repo.sh("echo new > a")
    assert len(refresh(job_repo.main)["ran"]) == 1
    assert job_repo.text("out") == "new\n"


def test_edits_are_never_replayed_or_overwritten(job_repo):
    type_each(
        job_repo.main, "cp a first; cp a second", "cp a sedded", "sed -i s/a/A/ sedded", "cat a >> b",
        "cp a old", "mv old renamed", "cp first later", "exec sh -c 'cp a secret' --password hunter2",
    )  # fmt: skip
    job_repo.commit("main")
    type_each(job_repo.main, "echo mine > second", "echo z > a")
    before = contents(job_repo.main)
    answer = refresh(job_repo.main, status=1)
    words = {
        "first": "overwrite second", "sedded": "in place", "b": "in place", "renamed": "renamed",
        "later": "made from first", "secret": "redacted",
    }  # fmt: skip
    assert {path: words[path] in reason for path, reason in reasons(answer).items()} == dict.fromkeys(
        words, True
    )
    assert (answer["ran"], contents(job_repo.main)) == ([], before)


def test_a_file_that_the_step_never_wrote_before_is_safe_too(job_repo):
    type_each(job_repo.main, "cp a out; cp a copy-$(cat a)", "echo mine > copy-z", "echo z > a")
    assert "overwrite copy-z" in reasons(refresh(job_repo.main, status=1))["out"]
    assert (job_repo.text("copy-z"), job_repo.text("out")) == ("mine\n", "a\n")


@pytest.mark.parametrize("committed", [False, True])
def test_what_a_step_no_longer_writes_goes(job_repo, committed):
    job_repo.sh("mkdir out; cp b out/b; mkdir out/$(cat a); cp b out/$(cat a)/file")
    for name in ("y", "z"):
        job_repo.sh(f"echo {name} > a")
        if committed:
            job_repo.commit("main")
        refresh(job_repo.main)
        assert job_repo.sh("find out | sort").stdout.split() == [
            "out",
            "out/b",
            f"out/{name}",
            f"out/{name}/file",
        ]
    job_repo.mount.remount()
    assert (job_repo.text("out/z/file"), outdated(job_repo)) == ("b\n", set())


@pytest.mark.parametrize("count", [2, 250])
def test_beside_staged_files_a_step_changes_what_it_would_on_a_disk(job_repo, tmp_path, count):
    prepare = "mkdir -p in/deep out; echo 1 > in/deep/kept; echo 2 > out/kept; ln out/kept twin"
    step = f"""x=$(cat a); for n in $(seq {count}); do echo $x > out/$n; done
        mkdir -p new/$x; cp a new/$x/file; mv new in/deep/moved; mkdir in/empty-$x; ln -sf $x link"""
    type_each(job_repo.main, prepare, step, "rmdir in/empty-a; echo z > a")
    refresh(job_repo.main)
    (disk := tmp_path / "disk").mkdir()
    type_each(disk, "for name in b c d; do echo $name > $name; done; echo z > a", prepare, step)
    listings = [sh("find . -printf '%p %y %l\\n' | sort", cwd=top).stdout for top in (job_repo.main, disk)]
    assert (listings[0], contents(job_repo.main)) == (listings[1], contents(disk))


def test_the_recipe_runs_and_not_the_make(job_repo):
    require("make")
    job_repo.sh(r"printf 'all: x y\nx: a\n\tsort a > x\ny: b\n\tsort b > y\n' > Makefile")
    job_repo.sh("exec make")
    job_repo.commit("main")
    job_repo.sh("echo z > b")
    assert commands(refresh(job_repo.main)) == ["/bin/sh -c 'sort b > y'"]
    type_each(job_repo.main, "echo q > a", "exec make")
    refresh(job_repo.main)
    assert outdated(job_repo) == set()

    # The refreshed outputs still know their Makefile.
    job_repo.sh("sed -i 's/sort/wc -c/' Makefile")
    assert commands(refresh(job_repo.main)) == ["make"]
    assert (job_repo.text("x"), job_repo.text("y"), outdated(job_repo)) == ("2 a\n", "2 b\n", set())


@pytest.mark.parametrize(
    ("lines", "change", "expected"),
    [
        ("cat in/* > out", "echo 3 > in/3", "1\n2\n3\n"),
        ("cp a {tmp}/x\ncp {tmp}/x out", "echo z > a", "z\n"),
        ("word=$(cat a)\npython -c \"open('out', 'w').write('$word')\"", "echo z > a", "z"),
        ("cp a out.tmp\nmv out.tmp out", "echo z > a", "z\n"),
        ("cp a out\nsed -i s/$/!/ out", "echo z > a", "z!\n"),
        ("{{ cat a; echo end; }} > out", "echo z > a", "z\nend\n"),
        ("cp a out\nlakefuse commit -m Built", "sed -i s/a.out/b\\ out/ build.sh", "b\n"),
    ],
    ids=["pattern", "through tmp", "variable", "renamed", "edited", "group", "script"],
)
@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_the_whole_script_runs_where_a_step_would_be_wrong(
    job_repo, tmp_path, shell, lines, change, expected
):
    (tmp_path / "build.sh").write_text(lines.format(tmp=tmp_path) + "\ntrue\n")
    job_repo.sh(f"mkdir in; echo 1 > in/1; echo 2 > in/2; cp {tmp_path}/build.sh .")
    job_repo.sh(f"exec {shell} build.sh")
    job_repo.sh(change)
    head = job_repo.head()
    assert commands(refresh(job_repo.main)) == [f"{shell} build.sh"]
    assert (job_repo.text("out"), outdated(job_repo), job_repo.head()) == (expected, set(), head)


def test_a_refreshed_recipe_remembers_the_wildcard_of_its_makefile(job_repo):
    require("make")
    job_repo.sh(r"mkdir in; echo 1 > in/1; printf 'out: $(wildcard in/*)\n\tcat $^ > out\n' > Makefile")
    type_each(job_repo.main, "exec make", "echo 2 > in/1")
    assert commands(refresh(job_repo.main)) == ["/bin/sh -c 'cat in/1 > out'"]
    job_repo.sh("echo 3 > in/3")
    assert (commands(refresh(job_repo.main)), job_repo.text("out")) == (["make"], "2\n3\n")


def test_a_refreshed_step_remembers_the_pattern_of_its_script(job_repo):
    job_repo.sh(r"mkdir in; echo 1 > in/1; printf 'cat in/* > out\ntrue\n' > build.sh")
    type_each(job_repo.main, "exec bash build.sh", "echo 2 > in/1")
    assert commands(refresh(job_repo.main)) == [f"cat in/1 > {job_repo.main}/out"]
    job_repo.sh("echo 3 > in/3")
    assert (commands(refresh(job_repo.main)), job_repo.text("out")) == (["bash build.sh"], "2\n3\n")


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_script_redirects_the_output_of_lakefuse_run(job_repo, shell):
    job_repo.sh(f"exec {shell} -c 'lakefuse run -- sort a > out; true'")
    job_repo.sh("echo z > a")
    assert commands(refresh(job_repo.main)) == [f"sort a > {job_repo.main}/out"]
    assert (job_repo.text("out"), outdated(job_repo)) == ("z\n", set())


@pytest.mark.parametrize(
    "between", ["lakefuse commit -m Built; mkdir ../@fix; cd ../@fix", "lakefuse commit -m Built", ""]
)
def test_a_script_that_builds_edits_and_refreshes(job_repo, between):
    script = f"echo 1 > in\ncp in x\ncp x y\n{between}\necho 2 > in\nlakefuse refresh --yes >&2\ncat y"
    assert job_repo.sh(script).stdout.endswith("2\n")


def test_a_python_program_that_builds_edits_and_refreshes(job_repo, tmp_path):
    (driver := tmp_path / "driver.py").write_text(
        "from pathlib import Path\nfrom subprocess import run\n"
        "Path('in').write_text('1')\nrun(['cp', 'in', 'x'])\nrun(['cp', 'x', 'y'])\n"
        "for text in '23':\n"
        "    assert Path('y').read_text() != text\n"
        "    run(['lakefuse', 'commit', '-m', 'Built'], check=True)\n"
        "    Path('in').write_text(text)\n"
        "    run(['lakefuse', 'refresh', '--yes'], check=True)\n"
        "    assert Path('y').read_text() == text\n"
        "run(['lakefuse', 'stale', '--check'], check=True)\n"
    )
    job_repo.sh(f"python {driver}")
    assert job_repo.text("y") == "3"


def test_a_script_that_reuses_a_name_is_never_run_by_its_own_refresh(job_repo):
    loop = "for n in 1 2; do echo $n > tmp; cp tmp out$n; {}; done\n"
    job_repo.sh(loop.format(":") + "echo > tmp\nlakefuse stale --check\nlakefuse reset .")
    done = job_repo.sh(loop.format("lakefuse commit -m $n") + "lakefuse refresh --yes || echo refused")
    assert "the script that called refresh" in done.stdout and done.stdout.endswith("refused\n")
    assert job_repo.text("out1") == "1\n"


def test_a_declared_input_stays_declared(job_repo, tmp_path):
    (rates := tmp_path / "rates").write_text("1")
    job_repo.sh(f"lakefuse run --input {rates} --input b -- cp {rates} out")
    for change in (f"echo 2 > {rates}", "echo z > b", f"echo 3 > {rates}"):
        job_repo.sh(change)
        assert commands(refresh(job_repo.main)) == [f"cp {rates} out"]
    assert (job_repo.text("out"), outdated(job_repo)) == ("3\n", set())


def test_an_input_that_is_out_of_date_in_another_repo(job_repo):
    other = JobRepo(job_repo.mount)
    other.sh("exec cp a x")
    other.commit("main")
    job_repo.sh(f"exec cp {other.main}/x y")
    other.sh("echo z > a")
    other.commit("main")
    assert "refresh that branch first" in reasons(refresh(job_repo.main, status=1))["y"]
    refresh(other.main)
    other.commit("main")
    refresh(job_repo.main)
    assert job_repo.text("y") == "z\n"


def test_typed_commands_and_pipelines(job_repo):
    terminal = Terminal(job_repo.main, "bash --norc --noprofile")
    try:
        terminal.type("cat a b | sort -r | tr a-z A-Z > loud", "sort < loud > quiet", "cat [ab] > pattern")
    finally:
        terminal.child.close(force=True)
    job_repo.commit("main")
    (job_repo / "@fix").mkdir()
    job_repo.sh("echo z > a", "fix")
    refresh(job_repo / "@fix")
    assert [job_repo.text(name, "fix") for name in ("loud", "quiet", "pattern")] == [
        "Z\nB\n",
        "B\nZ\n",
        "z\nb\n",
    ]
    assert (outdated(job_repo, "fix"), job_repo.status()) == (set(), {})


def test_snakemake(job_repo):
    rule = 'rule {1}:\n input: "{0}"\n output: "{1}"\n shell: "sort {{input}} > {{output}}"\n'
    rules = 'rule all:\n input: "y", "z"\n' + "".join(rule.format(*pair) for pair in ("ax", "xy", "bz"))
    job_repo.sh("cat > Snakefile", input=rules)
    build = f"exec {require('snakemake')} -c1 -q"
    type_each(job_repo.main, build, "echo old > a", build)
    job_repo.commit("main")
    (job_repo / "@fix").mkdir()
    job_repo.sh("echo new > a", "fix")
    refresh(job_repo / "@fix")
    assert [job_repo.text(name, "fix") for name in "xyz"] == ["new\n", "new\n", "b\n"]
    assert (outdated(job_repo, "fix"), job_repo.status()) == (set(), {})


def test_after_a_row_merge(job_repo):
    job_repo.sh(r"printf 'id,n\n1,1\n2,2\n' > t.csv")
    job_repo.sh("awk -F, '{ sum += $2 } END { print sum }' t.csv > sum")
    job_repo.commit("main")
    (job_repo / "@fix").mkdir()
    for ref, row in (("main", 1), ("fix", 2)):
        job_repo.sh(f"sed -i s/^{row},.*/{row},{row}0/ t.csv", ref)
        job_repo.commit(ref)
    lakefuse("merge", job_repo / "@fix", job_repo.main, "--rows", "--key", "id")
    refresh(job_repo.main)
    assert (job_repo.text("sum"), outdated(job_repo)) == ("30\n", set())


def test_it_needs_a_mount(job_repo):
    done = lakefuse(
        "refresh", f"lakefuse://{job_repo.name}/@main", env={"LAKEFUSE_STORE": "/absent"}, check=False
    )
    assert (done.returncode, "needs a mount" in done.stderr) == (1, True)


def test_an_output_that_has_become_a_symlink_stays_one(job_repo):
    type_each(job_repo.main, "cp a x; cp a y")
    job_repo.commit("main")
    type_each(job_repo.main, "ln -sf b y", "echo z > a")
    assert "symlink" in reasons(refresh(job_repo.main, status=1))["x"]
    assert (job_repo.text("x"), job_repo.text("y")) == ("a\n", "b\n")


def test_an_edit_made_while_the_step_runs_is_kept(job_repo, tmp_path):
    (busy := tmp_path / "busy").touch()
    wait = f"touch {busy}; timeout 20 sh -c 'while [ -e {busy} ]; do sleep 0.01; done'"
    type_each(job_repo.main, f"cp a x; grep -q a a || {{ {wait}; }}", f"rm {busy}; echo z > a")
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(refresh, job_repo.main, status=1)
        eventually(busy.exists, seconds=30)
        job_repo.sh(f"echo mine > x; rm {busy}")
    assert (answer.result()["ran"], job_repo.text("x")) == ([], "mine\n")
    assert "was changed on the branch" in reasons(answer.result())["x"]


def test_a_protected_branch_has_a_plan_and_no_refresh(job_repo, tmp_path):
    type_each(job_repo.main, "cp a x", "echo z > a")
    job_repo.commit("main")
    (tmp_path / "settings.toml").write_text('protected = "main"\n')
    lakefuse("config", job_repo, tmp_path / "settings.toml")
    assert commands(refresh(job_repo.main, "--dry-run")) == ["cp a x"]
    assert "protected" in refresh(job_repo.main, status=1)["message"]


@pytest.mark.parametrize("seed", range(2))
def test_it_gives_what_a_build_from_scratch_would(shared_mount, seed):
    model = Model(shared_mount, random.Random(seed))
    for _ in range(2):
        for _ in range(20):
            model.act()
        first, second = model.repos
        for repo, ref in ((first, "main"), (second, model.chance.choice(model.branches[second]))):
            due = {name for name in model.outputs(repo) if model.needs_rebuilding(repo, ref, name)}
            assert {path for step in refresh(repo / f"@{ref}")["ran"] for path in step["outputs"]} <= due
            assert not any(model.needs_rebuilding(repo, ref, name) for name in model.outputs(repo))
            assert outdated(repo, ref) == set()
