"""A directory to import, and what to expect of it."""

import random

FILES = {"a.csv": b"id\n1\n", "empty": b"", "deep/er/b.bin": random.Random(1).randbytes(2_500_000)}


def write(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def under(prefix, files):
    return {f"{prefix}/{name}": content for name, content in files.items()}


def counts(answer):
    return [answer[kind] for kind in ("added", "modified", "removed", "unchanged")]
