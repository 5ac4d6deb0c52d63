import pytest

from lakefuse.caller import Caller
from lakefuse.errors import InvalidValue
from lakefuse.policy.settings import Settings, parse_settings

EXAMPLE = """\
protected = ["main", "release-*"]
mergers = ["group:62001"]
admins = ["user:61001"]

[[check]]
on = "merge"
branches = ["main"]
paths = "**/*.csv"
schema = "compatible"
timeout = "2m"

[[access]]
paths = "partitioned_data/department=Sales/**"
read = ["group:sales", "user:alice"]
write = ["user:alice"]
"""


def test_the_example_means_what_it_says():
    settings = parse_settings(EXAMPLE)
    branches = ["main", "main2", "release-1", "work"]
    assert [branch for branch in branches if settings.protects(branch)] == ["main", "release-1"]
    assert settings.may_merge(Caller(61002, 62001))
    assert not settings.may_merge(Caller(61001, 62002))
    assert settings.is_admin(Caller(61001, 62002))
    assert not settings.is_admin(Caller(61002, 62001))
    [check] = settings.checks
    assert (check.name, check.timeout) == ("schema-1", 120)
    assert check.guards("merge", "main")
    assert not check.guards("commit", "main")
    assert not check.guards("merge", "work")


def test_anyone_may_merge_only_if_mergers_is_absent():
    assert parse_settings("") == Settings()
    assert Settings().may_merge(Caller(61001, 62001))
    assert not parse_settings("mergers = []").may_merge(Caller(61001, 62001))


def test_a_file_saved_on_windows_reads_the_same():
    assert parse_settings("\ufeff" + EXAMPLE.replace("\n", "\r\n")) == parse_settings(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('admins = []\nprotected = ["main"\n', "line 2"),
        ("\nprotected = main", "line 2"),
        ("admins = []\n\nadmins = []\n", "line 3"),
        ('protect = ["main"]', "'protect' is not a setting (did you mean 'protected'?)"),
        ("protected = true", "'protected'"),
        ('protected = ["@main"]', "'@main'"),
        ('protected = ["main, dev"]', "'main, dev'"),
        ('protected = ["main "]', "'main '"),
        ('admins = ["alice"]', "'admins' has 'alice'"),
        ('mergers = ["user: alice"]', "'mergers'"),
        ('[check]\nschema = "compatible"', "[[check]]"),
        ('[[check]]\non = "merge"', "[[check]] number 1 checks nothing"),
        ('[[check]]\nunique = "id"\n[[check]]\nuniqe = "id"', "'uniqe' in [[check]] number 2"),
        ('[[check]]\nunique = "id"\nprotected = ["main"]', "move it above"),
        ('[[check]]\nunique = "id"\non = "push"', "'on'"),
        ('[[check]]\nunique = "id"\nbranches = []', "'branches'"),
        ('[[check]]\nunique = "id"\npaths = "**.csv"', "'paths'"),
        ("[[check]]\nunique = []", "'unique'"),
        ('[[check]]\nschema = "strict"', "'schema'"),
        ('[[check]]\ncommand = ["ls", "-l"]', "'command'"),
        ('[[check]]\ncommand = "ls"\ntimeout = "soon"', "'timeout'"),
        ('[[check]]\ncommand = "ls"\ntimeout = nan', "'timeout'"),
        ('[[check]]\nurl = "file:///etc/passwd"', "'url'"),
        ('[[check]]\nurl = "http://a:b@localhost/"', "'url'"),
        ('[[check]]\nname = "a"\nunique = "id"\n' * 2, "'name' in [[check]] number 2"),
        ('[[access]]\nread = ["user:alice"]', "'paths'"),
        ('[[access]]\npaths = "a"', "'read'"),
        ("a = " + "[" * 60_000, "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.slow
def test_a_mistake_is_refused_by_line_or_key(text, named):
    with pytest.raises(InvalidValue) as refusal:
        parse_settings(text)
    assert named in str(refusal.value)
