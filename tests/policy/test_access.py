import itertools
import random

from lakefuse.caller import Caller
from lakefuse.globs import Glob
from lakefuse.policy.access import AccessRule, AccessRules
from lakefuse.policy.settings import parse_settings

SELLER, CLERK, AUDITOR = Caller(61001, 62001), Caller(61002, 62001), Caller(61003, 62003)
OUTSIDER = Caller(61004, 62004)

RULES = parse_settings("""
[[access]]
paths = "data/**"
read = ["user:61003"]

[[access]]
paths = "data/sales/**"
read = ["group:62001"]
write = ["user:61001"]

[[access]]
paths = "notices"
write = ["user:61003"]
""").access


def who(may, path):
    return [caller for caller in (SELLER, CLERK, AUDITOR, OUTSIDER) if may(caller, path)]


def test_any_rule_that_covers_a_path_can_grant_it():
    assert who(RULES.may_read, b"data/sales/a.csv") == [SELLER, CLERK, AUDITOR]
    assert who(RULES.may_read, b"data/hr/a.csv") == [AUDITOR]
    assert who(RULES.may_write, b"data/sales/a.csv") == [SELLER]
    assert who(RULES.may_write, b"data/hr/a.csv") == []


def test_a_path_without_a_rule_is_left_to_its_mode():
    assert len(who(RULES.may_read, b"database")) == len(who(RULES.may_write, b"database")) == 4
    assert not parse_settings("").access


def test_a_rule_without_read_restricts_only_writing():
    assert len(who(RULES.may_read, b"notices/today")) == 4
    assert who(RULES.may_write, b"notices/today") == [AUDITOR]


def test_a_directory_can_be_entered_on_the_way_to_a_grant():
    assert who(RULES.may_read, b"data") == [AUDITOR]
    assert who(RULES.may_enter, b"data") == [SELLER, CLERK, AUDITOR]
    assert who(RULES.may_enter, b"data/hr") == [AUDITOR]


def test_a_whole_directory_needs_every_rule_below_it():
    assert who(RULES.may_read_below, b"") == [AUDITOR]
    assert who(RULES.may_read_below, b"data/sales") == [SELLER, CLERK, AUDITOR]
    assert who(RULES.may_write_below, b"") == []


def test_content_moves_into_and_within_a_rule_but_never_out():
    assert RULES.may_move(SELLER, b"data/sales/a", b"data/sales/b/c", True)
    assert RULES.may_move(SELLER, b"draft", b"data/sales/draft", True)
    assert not RULES.may_move(SELLER, b"data/sales/a", b"a", False)
    assert not RULES.may_move(CLERK, b"data/sales/a", b"data/sales/b", False)


def test_renaming_an_ancestor_cannot_uncover_content():
    rules = parse_settings('[[access]]\npaths = "a/b/**"\nread = "user:61001"\nwrite = "user:61001"').access
    assert not rules.may_move(SELLER, b"a", b"c", True)
    assert not rules.may_move(OUTSIDER, b"a", b"c", True, lambda: [b"b", b"b/secret"])
    assert rules.may_move(OUTSIDER, b"a", b"c", True, lambda: [b"public"])


def test_no_allowed_move_gives_any_path_a_new_reader():
    chance = random.Random(8)
    callers = [SELLER, AUDITOR, OUTSIDER]
    paths = [b"/".join(names) for depth in (1, 2) for names in itertools.product([b"a", b"b"], repeat=depth)]

    def principals():
        return frozenset(f"user:{caller.uid}" for caller in callers[:2] if chance.random() < 0.7)

    def glob():
        return Glob("/".join(chance.choices(["a", "b", "*", "**"], k=chance.randint(1, 3))))

    allowed = 0
    for _ in range(1500):
        rules = AccessRules(AccessRule((glob(),), principals(), principals()) for _ in range(2))
        old, new = chance.sample(paths, 2)
        if not rules.may_move(SELLER, old, new, True):
            continue
        allowed += 1
        for inside in [b"", *(b"/" + path for path in paths)]:
            assert rules.may_write(SELLER, old + inside)
            assert rules.may_write(SELLER, new + inside)
            for caller in callers:
                assert rules.may_read(caller, old + inside) or not rules.may_read(caller, new + inside)
    assert allowed > 200
