"""Listings, against the rule in S3's API reference applied to a sorted list of keys."""

import random

import pytest

from tests.support.gateway import refusal

NAMES = ["a", "a-b", "a.b", "a0", "a b", "a-", "ab", "b", "é", "a+b", "-"]


def expected(keys, prefix, delimiter, after):
    found = set()
    for key in keys:
        if key.startswith(prefix):
            end = key.find(delimiter, len(prefix)) if delimiter else -1
            found.add((key, "key") if end < 0 else (key[: end + len(delimiter)], "prefix"))
    return sorted((one for one in found if one[0].encode() > after.encode()), key=lambda one: one[0].encode())


def listed(s3, version, size, **arguments):
    found = []
    for page in s3.get_paginator(version).paginate(**arguments, PaginationConfig={"PageSize": size}):
        items = [(one["Key"], "key") for one in page.get("Contents", [])]
        items += [(one["Prefix"], "prefix") for one in page.get("CommonPrefixes", [])]
        assert len(items) == size if page["IsTruncated"] else len(items) <= size
        found += sorted(items, key=lambda one: one[0].encode())
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_any_prefix_delimiter_start_and_page_size(s3, bucket, owned, seed):
    chance = random.Random(seed)

    def tree(depth):
        for name in chance.sample(NAMES, chance.randint(2, 6)):
            yield from (
                (f"{name}/{one}" for one in tree(depth - 1)) if depth and chance.random() < 0.5 else [name]
            )

    keys = []
    for branch in ("main-2", "main0", "main"):
        paths = list(tree(2))
        owned.commit_files(branch, dict.fromkeys(paths, "x"))
        keys += [f"{branch}/{path}" for path in paths]
    for _ in range(40):
        prefix, after = (key[: chance.randint(0, len(key))] for key in chance.choices(keys, k=2))
        after, delimiter = chance.choice(["", after]), chance.choice(["", "/", "/", "-", "a/"])
        version, start = chance.choice([("list_objects", "Marker"), ("list_objects_v2", "StartAfter")])
        asked = {"Prefix": prefix, "Delimiter": delimiter, start: after}
        found = listed(s3, version, chance.choice([3, 20, 1000]), Bucket=bucket, **asked)
        assert found == expected(keys, prefix, delimiter, after), asked


def test_any_ref_expression_lists_and_nothing_else_fails(s3, bucket, owned):
    owned.commit_files("main", {"a": "1"})
    owned.commit_files("main", {"b": "22"})

    def sizes(prefix):
        found = s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
        return {one["Key"]: one["Size"] for one in found}

    assert sizes("") == {"main/a": 1, "main/b": 2}
    assert sizes("@main~1/") == {"@main~1/a": 1}
    for prefix in ("absent/", "main/a/", "main//", "/", "main/../", "main/.lakefuse", "@/", "main/\0"):
        assert sizes(prefix) == {}
    assert refusal(s3.list_objects_v2, Bucket=bucket, ContinuationToken="*")[0] == "InvalidArgument"
