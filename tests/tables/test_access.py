import pytest

from tests.support.commands import lakefuse

SALES = 62001
RULE = f'[[access]]\npaths = "t/d=Sales/**"\nread = ["group:{SALES}"]\n'


@pytest.mark.slow
def test_tables_are_read_as_the_caller(public_mounts, users, tmp_path):
    mount = public_mounts("--allow-other")
    repo = mount.repo()
    for version in "12":
        files = {"t/d=HR/p.csv": f"id,v\n1,open{version}\n", "t/d=Sales/p.csv": f"id,v\n2,secret{version}\n"}
        repo.commit_files("main", files)
    (tmp_path / "settings.toml").write_text(RULE)
    lakefuse("config", repo, tmp_path / "settings.toml")
    insider, outsider = users(groups=[SALES]), users()

    def run(user, path):
        table = repo / "@main" / path
        commands = ("compare", repo / "@main~1" / path, table), ("log", table, "--row", "id=2")
        return [user.lakefuse(*command, check=False) for command in commands]

    assert all("secret1" in done.stdout and "left out" not in done.stderr for done in run(insider, "t"))
    compared, logged = run(outsider, "t")
    assert all("t has files that you may not read" in done.stderr for done in (compared, logged))
    assert "Values: 1 changed" in compared.stdout
    assert "open1" in compared.stdout
    assert "no committed version of t has a row" in logged.stderr
    compared, logged = run(outsider, "t/d=Sales/p.csv")
    assert "Permission denied" in compared.stderr
    assert "may not read" in logged.stderr
    assert outsider.lakefuse_json("blame", repo / "@main/t/d=HR", "--row", "id=1")["new"]["v"] == "open2"
    ask = f"from lakefuse.session import *; print(*call(locate('{repo}/@main/t'), 'file_ids')['files'])"
    assert outsider.python(ask).stdout == "d=HR/p.csv\n"

    (repo / "@main/t/d=Sales/p.csv").rename(repo / "@main/public.csv")
    repo.commit("main")
    for user, values in ((insider, ["secret2", "secret1"]), (outsider, ["secret2"])):
        log = user.lakefuse_json("log", repo / "@main/public.csv", "--row", "id=2", "--column", "v")
        assert [one["new"] for one in log["commits"]] == values
    assert log["notes"] == []
