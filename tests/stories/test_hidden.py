"""What an access rule hides stays hidden from the newer commands, the web page and the gateway."""

import re
from urllib.parse import quote

import pytest
from botocore.exceptions import ClientError

from tests.support.commands import sh
from tests.support.gateway import Gateway, write_keys
from tests.support.web import serving

SECRET = "hush|covert"
RULES = '[[access]]\npaths = "pay/**"\nread = ["user:root"]\nwrite = ["user:root"]\n'


@pytest.fixture
def mount(public_mounts, public):
    (public / "store").mkdir(0o700)
    return public_mounts("--allow-other")


@pytest.fixture
def repo(mount):
    """`count` is made from a hidden file, which has changed since on both `main` and `work`."""
    repo = mount.repo()
    repo.commit_files("main", {"pay/covert.csv": "id,v\n1,hush\n", "pay/m.json": '{"hush": 1}', "open": "1"})
    sh("cat pay/*.csv | wc -l > count", cwd=repo / "@main")
    repo.commit("main")
    for branch in ("work", "main"):
        files = {"pay/covert.csv": f"id,v\n1,hush-{branch}\n", "pay/m.json": f'{{"hush": "{branch}"}}'}
        repo.commit_files(branch, files)
    for directory in (repo.path, repo / "@main", repo / "@work"):
        directory.chmod(0o777)
    mount.call("config", "hr", settings=RULES)
    return repo


@pytest.mark.slow
def test_the_commands_tell_nothing(repo, users):
    bob, main, work = users(), repo / "@main", repo / "@work"
    bob.sh("openssl genpkey -algorithm ed25519 -out key; openssl pkey -in key -pubout -out key.pub")
    bob.sh("mkdir empty")
    before = repo.files()["pay/covert.csv"]
    for command, status in [
        (["stale", main, "--check"], 1),
        (["refresh", main, "--yes"], 1),
        (["usage", repo], 0),
        (["metrics", f"{repo}/@*/pay/m.json"], 1),
        (["attest", main / "count", "-o", "proof", "--key", "key"], 0),
        (["attest", main, "-o", "whole", "--key", "key"], 1),
        (["purge", main / "open", "--reason", "None", "--dry-run"], 1),
        (["diff", main, work, "--patch"], 0),
        (["merge", work, main, "--rows", "--key", "id", "--dry-run"], 1),
        (["cp", main / "pay/m.json", work / "mine.json"], 1),
        (["cp", "-r", main, work / "all"], 1),
        (["cp", "-r", main, "all"], 0),
        (["cp", "-r", "--delete", "empty", main], 0),
    ]:
        done = bob.lakefuse(*command, check=False)
        assert done.returncode == status, (command, done.stdout, done.stderr)
        assert not re.search(SECRET, done.stdout + done.stderr), command
    story = bob.lakefuse("verify", "--proof", "proof", "--key", "key.pub", "--json").stdout
    copied = bob.sh(f"find . {work}; find all {work} -type f -exec cat {{}} +").stdout
    watched = bob.sh(f"exec 3< <(exec lakefuse watch {repo} --after 0); head -n 10 <&3; kill $!").stdout
    assert "all/open" in copied and "changed the settings" in watched
    assert not re.search(SECRET, story + copied + watched)
    assert repo.files()["pay/covert.csv"] == before


@pytest.mark.slow
def test_the_web_page_and_the_gateway_tell_nothing(mount, repo, users, tmp_path):
    pages = "files history commit blame review stale provenance lineage metrics space integrity download"
    places = ["hr", "hr/@work", "hr/@main/count", "hr/@main/pay", "hr/@main/pay/m.json"]
    with serving(mount, users()) as site:
        assert "count" in site.get_whole("/stale/hr/@main").text
        for address in (f"/{page}/{place}" for page in pages.split() for place in places):
            answer = site.get_whole(quote(address, "/@"))
            assert answer.status < 500 and not re.search(SECRET, answer.body.decode()), address
    with Gateway(tmp_path, mount.store, "--keys", write_keys(tmp_path / "keys.toml")) as gateway:
        s3 = gateway.client()
        for query in ("stale", "status", "log"):
            said = s3.get_object(Bucket="hr", Key=f"main/.lakefuse/{query}.json")["Body"].read()
            assert not re.search(SECRET, said.decode()), query
        with pytest.raises(ClientError) as refusal:
            s3.put_object(
                Bucket="hr",
                Key="main/.lakefuse/merge",
                Body=b'{"source": "work", "rows": true, "key": ["id"]}',
            )
        assert not re.search(SECRET, str(refusal.value))
