"""Restarts, other mounts, secrets, and the modes of recording."""

import subprocess

import pytest

from lakefuse.history.store import Store
from lakefuse.objects.packs import Kind
from lakefuse.provenance.records.reading import Records
from lakefuse.storage import open_storage
from tests.support.commands import environment, lakefuse, lakefuse_json, sh
from tests.support.provenance import JobRepo, paused

pytestmark = pytest.mark.slow


def test_records_survive_a_killed_daemon_and_read_the_same_elsewhere(mounts):
    mount = mounts()
    job_repo, other = JobRepo(mount, "hr"), JobRepo(mount, "sales")
    other.sh("echo 1 > staged; echo 2 > never")
    job_repo.sh(f"cat a {other.main}/staged > out")
    job_repo.sh(f"cat {other.main}/never > doubtful")
    before = job_repo.provenance("out")
    mount.kill()
    mount.start()
    assert job_repo.provenance("out") == before
    mount.call("commit", "sales/@main/staged", message="Add staged")
    job_repo.commit("main")
    assert job_repo.inputs("out").keys() == {"a", "staged"}
    assert job_repo.reasons("doubtful") == {"uncommitted_input"}

    here = job_repo.provenance("out", recursive=True), mount.call("impact", "hr/@main/a")
    mount.unmount()
    elsewhere = mounts()
    assert (
        JobRepo(elsewhere, "hr").provenance("out", recursive=True),
        elsewhere.call("impact", "hr/@main/a"),
    ) == here
    assert lakefuse_json("rerun", elsewhere / "hr/@main/out", "--yes")["identical"]
    mount.path.rmdir()
    assert lakefuse_json("rerun", elsewhere / "hr/@main/out", "--yes")["identical"]


def test_a_restart_in_mid_job_makes_the_record_incomplete(mount):
    job_repo = JobRepo(mount)
    scripts = {
        "own": f"cat {job_repo.main}/a; read go; cat {job_repo.main}/b > {job_repo.main}/own",
        "below": f"timeout 9 cat {job_repo.main}/a; read go; timeout 9 true; echo > {job_repo.main}/below",
        "idle": f"echo; read go; cat {job_repo.main}/b > {job_repo.main}/idle",
    }
    jobs = [paused(script) for script in scripts.values()]
    mount.kill()
    mount.start()
    for job in jobs:
        job.communicate(b"\n", timeout=60)
    job_repo.sh("cat c > after")
    job_repo.commit("main")
    assert job_repo.reasons("own") == job_repo.reasons("below") == {"daemon_restarted"}
    assert (job_repo.inputs("idle").keys(), job_repo.inputs("after").keys()) == ({"b"}, {"c"})


def test_a_process_that_the_daemon_cannot_see(mounts, tmp_path):
    if subprocess.run(["unshare", "-pf", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot have a pid namespace")
    place = tmp_path / "mnt"
    place.mkdir()
    script = f"lakefuse mount {tmp_path}/store {place} --state {tmp_path}/state; echo; read end"
    with subprocess.Popen(
        ["unshare", "-pf", "sh", "-ec", script],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment(),
    ) as container:  # fmt: skip
        try:
            container.stdout.readline()
            sh(f"mkdir {place}/hr; cd {place}/hr/@main; echo 1 > a; cat a > out")
            answer = lakefuse_json("provenance", place / "hr/@main/out")
        finally:
            subprocess.run(["fusermount3", "-uzq", place], timeout=30)
    assert (answer["complete"], [one["code"] for one in answer["reasons"]]) == (False, ["unknown_process"])


def test_no_secret_and_no_environment_is_stored(mount):
    job_repo = JobRepo(mount)
    job_repo.sh(
        "exec sh -c 'echo 1 > out' --token hunter2-one https://bob:hunter2-two@example.com/x API_KEY=hunter2",
        env={"HARMLESS": "hunter2-four"},
    )
    job_repo.commit("main")
    [run] = job_repo.provenance("out")["runs"]
    assert run["command"][3:] == [
        "--token",
        "[redacted]",
        "https://bob:[redacted]@example.com/x",
        "API_KEY=[redacted]",
    ]
    mount.unmount()
    stored = stored_records(mount, job_repo.name)
    assert b"echo 1 > out" in stored
    assert b"hunter2" not in stored
    assert not any(
        b"hunter2" in path.read_bytes() for path in (mount.state / "staging").glob("*") if path.is_file()
    )


def stored_records(mount, name):
    """The bytes of every object that the repo's provenance consists of."""
    with Store(open_storage(str(mount.store)), mount.state.with_name("reader"), read_only=True) as store:
        repo = store.repo(name)

        def get(object_id):
            return bytes(repo.objects.read(object_id, Kind.META))

        manifests = [one.commit.provenance for one in repo.state.order if one.commit.provenance]
        records, found = Records(get), set(manifests)
        for manifest in map(records.manifest, manifests):
            lists = records.run_table(manifest.run_table).lists
            found.update([manifest.run_table, *manifest.outputs], *lists)
            found.update(output.origin for output in records.outputs(manifest))
        return b"".join(map(get, found))


def test_many_outputs_share_one_stored_list_of_reads(mount):
    job_repo = JobRepo(mount)
    job_repo.python("for n in range(1200): open(f'input-{n:04}', 'w').close()")
    job_repo.commit("main")
    job_repo.python("""
for n in range(1200):
    open(f'input-{n:04}').close()
    if n % 20 == 19:
        open(f'output-{n}', 'w').write('x')
""")
    job_repo.commit("main")
    assert len(job_repo.inputs("output-19")) == 20
    assert job_repo.inputs("output-1199").keys() == {f"input-{n:04}" for n in range(1200)}
    assert job_repo.impact("input-1170").keys() == {"output-1179", "output-1199"}
    mount.unmount()
    # Once among its own commit's outputs, and once as an input.
    assert stored_records(mount, job_repo.name).count(b"input-0007") == 2


def test_names_only_and_off(mounts):
    mount = mounts("--provenance", "names")
    job_repo = JobRepo(mount)
    job_repo.sh("exec sort a -o named")
    job_repo.sh("cat a > staged; cat a > appended")
    [run] = job_repo.provenance("named")["runs"]
    assert (run["command"], run["job_command"], run["directory"]) == (["sort"], None, None)
    assert job_repo.inputs("named") == {"a": "process"}
    assert "--provenance names" in lakefuse("rerun", job_repo.main / "named", "--yes", check=False).stderr

    mount.flags = ("--provenance", "off")
    mount.remount()
    job_repo.sh("cat b > unseen; cat b >> appended; cat b >> c")
    assert job_repo.inputs("staged").keys() == {"a"}
    assert (
        job_repo.reasons("unseen")
        == job_repo.reasons("appended")
        == job_repo.reasons("c")
        == {"not_recorded"}
    )

    waiting = [
        paused(f"{start} 'x=$(cat {job_repo.main}/a); echo; read go; echo $x > {job_repo.main}/{name}'")
        for name, start in {"script": "exec sh -c", "step": "lakefuse run -- sh -c"}.items()
    ]
    mount.flags = ()
    mount.remount()
    for job in waiting:
        job.communicate(b"\n", timeout=60)
    assert job_repo.reasons("script") == job_repo.reasons("step") == {"daemon_restarted"}
    job_repo.sh("cat d >> c")
    job_repo.commit("main")
    job_repo.sh("cat d >> unseen")
    assert (
        job_repo.reasons("unseen")
        == job_repo.reasons("appended")
        == job_repo.reasons("c")
        == {"not_recorded"}
    )
    assert job_repo.inputs("staged").keys() == {"a"}


@pytest.mark.parametrize("inside", [False, True], ids=["outside the lake", "on a branch"])
def test_the_code_version(job_repo, tmp_path, inside):
    code = (job_repo.main if inside else tmp_path) / "code"
    git = "git -c user.name=A -c user.email=a@example.com"
    version = sh(f"""
        git init -q {code}; cd {code}; echo 'cp {job_repo.main}/a $1' > copy.sh
        git add .; {git} commit -qm Add; git rev-parse HEAD
    """).stdout.strip()

    def recorded(name):
        run = job_repo.provenance(name)["runs"][0]
        return run["code_version"], run["code_dirty"]

    sh(f"sh copy.sh {job_repo.main}/clean", cwd=code)
    assert recorded("clean") == (version, False)
    sh("echo >> copy.sh", cwd=code)
    sh(f"sh copy.sh {job_repo.main}/dirty", cwd=code)
    assert recorded("dirty") == (version, True)
    job_repo.sh("cp a none")
    assert recorded("none") == (None, None)
