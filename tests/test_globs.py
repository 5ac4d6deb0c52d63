import itertools
import random
import subprocess

import pytest

from lakefuse.errors import InvalidValue
from lakefuse.globs import Glob
from tests.support.programs import require

PATHS = [
    "/".join(names)
    for depth in (1, 2, 3)
    for names in itertools.product(["a", "b.csv", ".c", "ab"], repeat=depth)
]


@pytest.mark.parametrize(
    "text",
    ["*", "**", "a", "a/*", "a/**", "**/a", "**/*.csv", "a/**/ab", "*/?", "**/[ab]*/**", "[!a]*", "[^a]*/a"],
)
def test_matching_agrees_with_git(text, tmp_path):
    git = require("git")
    subprocess.run([git, "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitattributes").write_text(f"/{text} hit\n")
    answer = subprocess.run([git, "check-attr", "hit", *PATHS], cwd=tmp_path, capture_output=True, text=True)
    expected = [line.split(":")[0] for line in answer.stdout.splitlines() if line.endswith(": set")]
    assert expected
    assert [path for path in PATHS if Glob(text).matches(path.encode())] == expected


def test_a_slash_alone_is_the_root():
    assert Glob("/").matches(b"")
    assert not Glob("/").matches(b"a")
    assert Glob("/a/") == Glob("./a") == Glob("a")


def test_odd_names_are_ordinary():
    assert Glob("?").matches("é".encode())
    assert Glob("a?b").matches(b"a\xffb")
    assert Glob("*.csv").matches(b"a\nb.csv")
    assert not Glob("*.csv").matches(b"a.csv\n")
    assert Glob("v[[]0].csv").matches(b"v[0].csv")
    assert not Glob("[*]").matches(b"a")


def test_a_glob_covers_what_lies_inside_a_match():
    paths = [b"", b"a", b"a/b", b"a/b/c", b"ab"]
    assert [path for path in paths if Glob("a/**").covers(path)] == [b"a", b"a/b", b"a/b/c"]
    assert [path for path in paths if Glob("a/*").covers(path)] == [b"a/b", b"a/b/c"]
    assert [path for path in paths if Glob("**").covers(path)] == paths
    assert [path for path in paths if Glob("a/*").may_match_below(path)] == [b"", b"a"]


def test_patterns_that_make_other_matchers_backtrack_are_answered():
    assert not Glob("*a" * 60 + "b").matches(b"a" * 255)
    assert not Glob("**/a/" * 60 + "b").matches(b"a/" * 500 + b"c")


@pytest.mark.parametrize("text", ["", "../a", "**.csv", "a[bc", "a\\b", "*.{csv,tsv}", "[[:digit:]]", "a\tb"])
def test_a_glob_that_would_not_mean_what_it_says_is_refused(text):
    with pytest.raises(InvalidValue):
        Glob(text)


@pytest.mark.parametrize("seed", range(3))
def test_any_glob_is_refused_or_never_skips_a_directory_with_a_match(seed):
    chance, accepted = random.Random(seed), 0
    for _ in range(300):
        text = "".join(
            chance.choices([*"ab./*?[]!^-&~|{},é", "**", "/", "[a-", "\udcff"], k=chance.randrange(9))
        )
        try:
            glob = Glob(text)
        except InvalidValue as error:
            assert error.hint
            continue
        accepted += 1
        for path in (path.encode() for path in PATHS if glob.matches(path.encode())):
            assert glob.covers(path) and glob.may_match_below(path.rpartition(b"/")[0]), (text, path)
    assert accepted > 50
