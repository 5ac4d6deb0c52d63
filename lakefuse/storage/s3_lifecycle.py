"""What an S3 bucket's lifecycle rules would do to a lake."""

from collections.abc import Iterator
from typing import Any

_UNREADABLE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")


def warnings(rules: list[dict[str, Any]] | None, prefix: str, is_versioned: bool) -> Iterator[str]:
    """`rules` is None if the credentials may not read them."""
    expires_old_versions = False
    for rule in rules or ():
        scope = rule.get("Filter", rule)
        scope = scope.get("And", scope)
        covered = scope.get("Prefix", "")
        # A lake's objects have no tags.
        if rule["Status"] != "Enabled" or scope.get("Tag") or scope.get("Tags"):
            continue
        expires_old_versions |= "NoncurrentVersionExpiration" in rule and prefix.startswith(covered)
        archives = any(one.get("StorageClass") in _UNREADABLE_CLASSES for one in rule.get("Transitions", ()))
        deletes = not {"Days", "Date"}.isdisjoint(rule.get("Expiration", ()))
        if (archives or deletes) and (prefix.startswith(covered) or covered.startswith(prefix)):
            yield (
                f"the bucket's lifecycle rule {rule.get('ID', '')!r} deletes or archives old objects, "
                "and an old pack can hold today's files: keep it off this prefix"
            )
    if is_versioned and not expires_old_versions:
        cause = (
            "no lifecycle rule expires them" if rules is not None else "its lifecycle rules cannot be read"
        )
        yield (
            f"the bucket keeps old versions of objects, and {cause}: "
            "without a NoncurrentVersionExpiration rule, what gc deletes is still paid for"
        )
