"""Small random trees, as `git.py` takes them, and moving them in and out of a directory."""

import os
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from tests.support.models.git import EXECUTABLE, FILE, SYMLINK

PATHS = ["a", "b", "d", "d/a", "d/b", "d/e", "d/e/a", "d/e/b", "f", "f/a", "g/a", "g/b"]


def seeds(count):
    """`HISTORY_SEEDS=100-500` runs others."""
    return range(*map(int, os.environ.get("HISTORY_SEEDS", f"0-{count}").split("-")))


def within(path, directory):
    return f"{path}/".startswith(f"{directory}/")


def kind(tree, path):
    if path in tree:
        return "symlink" if tree[path][0] == SYMLINK else "file"
    return "directory" if any(within(other, path) for other in tree) else None


def read_tree(root, allow_empty=False):
    """Also fails on an empty directory, which git could not show."""
    tree = {}
    for parent, directories, names in os.walk(root):
        assert allow_empty or directories or names or parent == str(root), f"{parent} is empty"
        for path in (Path(parent, name) for name in names):
            mode = path.lstat().st_mode
            file = (
                (SYMLINK, os.readlink(bytes(path)))
                if stat.S_ISLNK(mode)
                else (f"{mode:o}", path.read_bytes())
            )
            tree[str(path.relative_to(root))] = file
    return tree


def write_tree(root, old, new, also=()):
    """Bring a branch from one tree to the other, and write the paths in `also` although they are the same."""
    changed = [path for path in sorted(old | new) if old.get(path) != new.get(path) or path in also]
    for path in changed:
        if path in old and (path not in new or SYMLINK in (old[path][0], new[path][0])):
            (root / path).unlink()
            for parent in Path(path).parents[:-1]:
                with suppress(OSError):
                    (root / parent).rmdir()
    for path in filter(new.get, changed):
        mode, data = new[path]
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if mode == SYMLINK:
            os.symlink(data, root / path)
        else:
            (root / path).write_bytes(data)
            (root / path).chmod(int(mode[3:], 8))


def _changed(random, tree):
    path, roll = random.choice(PATHS), random.random()
    rest = {other: file for other, file in tree.items() if not within(other, path)}
    if roll < 0.2:
        return rest
    if roll < 0.35 and tree.get(path, (SYMLINK,))[0] != SYMLINK:
        return {**rest, path: (FILE if tree[path][0] == EXECUTABLE else EXECUTABLE, tree[path][1])}
    # Few values, so that both sides often arrive at the same one.
    data = sha256(f"{path} {random.randrange(3)}".encode()).hexdigest()[:12].encode()
    mode = EXECUTABLE if tree.get(path, (FILE,))[0] == EXECUTABLE else FILE
    file = (SYMLINK, data) if roll > 0.9 else (mode, b"\0" + data)
    return {**{other: kept for other, kept in rest.items() if not within(path, other)}, path: file}


def edited(random, tree):
    for _ in range(random.randint(1, 3)):
        tree = _changed(random, tree)
    return tree


def changes(old, new):
    return {
        path: "added" if path not in old else "removed" if path not in new else "modified"
        for path in old | new
        if old.get(path) != new.get(path)
    }


def spliced(tree, path, other):
    """`tree`, with `path` and all below it as `other` has them."""
    kept = {name: file for name, file in tree.items() if not within(name, path)}
    return kept | {name: file for name, file in other.items() if within(name, path)}
