"""Real git as the judge of merges, logs and ref expressions.

A tree is `{path: (mode, bytes)}`. Give files bytes that hold a NUL and resemble no other path's,
so that git neither merges lines nor finds renames.
"""

import os
import subprocess

FILE, EXECUTABLE, SYMLINK = "100644", "100755", "120000"


class Git:
    def __init__(self, directory):
        self._directory = directory
        self._clock = 1_700_000_000
        self._blobs = {}
        directory.mkdir()
        self.run("init", "-q", "--bare")
        self.run("config", "merge.directoryRenames", "false")

    def run(self, *arguments, input=None, statuses=(0,)):
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}
        done = subprocess.run(
            ["git", *arguments], cwd=self._directory, env=environment, input=input, capture_output=True
        )
        assert done.returncode in statuses, done.stderr
        return done.stdout

    def commit(self, tree, *parents):
        self._clock += 1
        script = b"reset refs/heads/last\ncommit refs/heads/last\nmark :1\n"
        script += b"committer A <a@b> %d +0000\ndata 0\n" % self._clock
        for word, parent in zip(("from", "merge"), parents, strict=False):
            script += f"{word} {parent}\n".encode()
        script += b"deleteall\n"
        for path, (mode, data) in tree.items():
            script += f"M {mode} inline {path}\ndata {len(data)}\n".encode() + data + b"\n"
        return (
            self.run("fast-import", "--quiet", "--force", input=script + b"\nget-mark :1\n").decode().strip()
        )

    def _tree(self, name):
        tree = {}
        for line in self.run("ls-tree", "-r", name).decode().splitlines():
            mode, _, blob, path = line.split()
            if blob not in self._blobs:
                self._blobs[blob] = self.run("cat-file", "blob", blob)
            tree[path] = mode, self._blobs[blob]
        return tree

    def merge(self, dest, source):
        """The merged tree, and the paths in conflict. Git's own stand-ins, `PATH~SIDE`, are left out."""
        arguments = "merge-tree", "--write-tree", "--name-only", "--no-messages", dest, source
        name, *conflicts = self.run(*arguments, statuses=(0, 1)).decode().split()
        tree = {path: file for path, file in self._tree(name).items() if "~" not in path}
        return tree, {path.partition("~")[0] for path in conflicts}

    def bases(self, one, other):
        return self.run("merge-base", "--all", one, other).decode().split()

    def log(self, commit, path=None):
        return self.run("rev-list", commit, "--", *([path] if path else [])).decode().split()

    def parse(self, expression):
        return self.run("rev-parse", "-q", "--verify", expression, statuses=(0, 1)).decode().strip() or None
