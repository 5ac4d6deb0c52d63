"""The RFC 8785 form of a family tree, which is what an anchor vouches for.

Anchors outlive releases: any change to these bytes needs a new `FORMAT`, and the old one must stay.
"""

import hashlib

import rfc8785

from lakefuse.lineage.model import FamilyTree, Version

FORMAT = 1

# RFC 8785 sorts keys, and "versions" sorts last: the form is an opening, the versions, and this.
_CLOSING = b"]}"


def canonical_version(version: Version) -> bytes:
    # Spelled out, so that a field added to `Version` cannot change the form by accident.
    return rfc8785.dumps(
        {
            "activity": version.activity.value,
            "author": version.author,
            "branch": version.branch,
            "commit": version.commit,
            "committer": version.committer,
            "content_id": version.content_id,
            "label": version.label,
            "message": version.message,
            "parents": version.parents,
            "time": version.time,
        }
    )


def canonical(tree: FamilyTree) -> bytes:
    return _opening(tree) + b",".join(map(canonical_version, tree.versions)) + _CLOSING


def prefix_hashes(tree: FamilyTree) -> list[str]:
    """Item N is the SHA-256 of the canonical form as it was when the tree had N versions."""
    running = hashlib.sha256(_opening(tree))

    def closed() -> str:
        whole = running.copy()
        whole.update(_CLOSING)
        return whole.hexdigest()

    hashes = [closed()]
    for index, version in enumerate(tree.versions):
        running.update((b"," if index else b"") + canonical_version(version))
        hashes.append(closed())
    return hashes


def _opening(tree: FamilyTree) -> bytes:
    empty = {"format": FORMAT, "path": tree.path, "repo": tree.repo, "repo_id": tree.repo_id, "versions": []}
    return rfc8785.dumps(empty).removesuffix(_CLOSING)  # type: ignore[arg-type]
