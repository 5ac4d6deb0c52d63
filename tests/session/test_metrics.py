import pytest

import lakefuse
from lakefuse.errors import InvalidValue, NotFound
from lakefuse.session.metrics import side_by_side
from tests.support.commands import lakefuse as command
from tests.support.commands import lakefuse_json


def test_keys_are_columns_in_the_order_first_seen(lake_repo):
    lake_repo.commit_files("exp-1", {"m.json": '{"acc": 0.9, "test": {"f1": NaN}}', "p.yml": "lr: 1e-3"})
    lake_repo.write("exp-2", {"m.json": '{"loss": 2, "acc": 0.8}'.encode("utf-16")})
    lake_repo.write("exp-3", {})
    found = side_by_side([(lake_repo / path).place for path in ("@exp-*/m.json", "@exp-1/p.yml")])
    assert found["columns"] == ["acc", "test.f1", "loss", "lr"]
    assert [(row["ref"], row["path"], row["values"]) for row in found["rows"]] == [
        ("exp-1", "m.json", {"acc": 0.9, "test.f1": "NaN"}),
        ("exp-2", "m.json", {"loss": 2, "acc": 0.8}),
        ("exp-1", "p.yml", {"lr": 0.001}),
    ]


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.json", '{"a": }', "line 1 column 7"),
        ("m.json", "[" * 100_000, "nested too deeply"),
        ("m.json", " " * (5 << 20), "limit of 4 MiB"),
        ("m.json", "ab\0\0\1", "is not text"),
        ("m.yaml", "a: &a [*a]", "nested too deeply"),
        ("m.yaml", ALIASES, "more than 200,000 values"),
        ("m.yaml", "a: !!python/name:os.getcwd", "python/name"),
        ("m.csv", "a\n1", "not a JSON or YAML file"),
    ],
    ids=range(8),
)
@pytest.mark.slow
def test_a_file_that_cannot_be_read_is_named(lake_repo, name, text, cause):
    lake_repo.write("main", {name: text})
    with pytest.raises(InvalidValue, match=f"hr/@main/{name}.*{cause}"):
        side_by_side([(lake_repo / "@main" / name).place])


@pytest.mark.parametrize("path", ["@main/m.json", "@*/m.json"])
def test_a_missing_file_is_no_empty_row(lake_repo, path):
    with pytest.raises(NotFound, match=r"m\.json"):
        side_by_side([(lake_repo / path).place])


@pytest.mark.slow
def test_the_command_and_the_function(mount, repo):
    repo.commit_files("small", {"m.json": '{"acc": 0.9, "model": "tree"}'})
    repo.commit_files("large", {"m.json": '{"acc": 0.925}'})
    assert command("metrics", repo / "@small/m.json", repo / "@large/m.json").stdout.splitlines() == [
        "ref    acc    model",
        "small  0.9    tree",
        "large  0.925  -",
    ]
    found = lakefuse_json("metrics", "lakefuse://hr/@*/m.json", env={"LAKEFUSE_STORE": str(mount.store)})
    assert [row["ref"] for row in found["rows"]] == ["large", "small"]
    assert (
        found
        == lakefuse.metrics(repo / "@*/m.json")
        == lakefuse.metrics("lakefuse://hr/@*/m.json", store=mount.store)
    )


def test_yaml_that_readers_take_in_different_ways_stays_text(lake_repo):
    lake_repo.write("main", {"p.yaml": "on: [NO, 012, 1:30, 1:30.5, true, 0, 0.5, -10]"})
    (row,) = side_by_side([(lake_repo / "@main/p.yaml").place])["rows"]
    wanted = ["NO", "012", "1:30", "1:30.5", True, 0, 0.5, -10]
    assert row["values"] == {f"on[{at}]": value for at, value in enumerate(wanted)}
