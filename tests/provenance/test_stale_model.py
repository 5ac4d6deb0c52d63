"""Random steps, commits, branches and merges in two repos, against a model that knows no records.

Each step writes out all that it read. So the model can tell from the files alone what a rebuild would change.
"""

import os
import random

import pytest

from tests.support.provenance import JobRepo

RAW = ["a", "b", "c", "latest", "in/*"]


class Model:
    def __init__(self, mount, chance):
        self.chance = chance
        self.repos = [JobRepo(mount), JobRepo(mount)]
        self.branches = {repo: ["main"] for repo in self.repos}
        self.recipes = {}
        for number, repo in enumerate(self.repos):
            repo.sh("mkdir in; echo 0 > in/0; ln -s d latest; echo e > e")
            repo.commit("main")
            for name in (f"out{number}{n}" for n in range(4)):
                # Another repo's output is read on its main.
                choices = [*RAW, *(made if by is repo else f"{by.main}/{made}" for by, made in self.recipes)]
                self.recipes[repo, name] = chance.sample(choices, 2)
                self.build(repo, "main", name)

    def build(self, repo, ref, name):
        repo.sh(f"cat {' '.join(self.recipes[repo, name])} > {name}", ref)

    def needs_rebuilding(self, repo, ref, name):
        top, text, is_behind = repo / f"@{ref}", "", False
        for source in self.recipes[repo, name]:
            text += "".join(
                path.read_text() for path in (sorted(top.glob(source)) if "*" in source else [top / source])
            )
            if os.path.isabs(source):
                is_behind |= self.needs_rebuilding(self.repos[0], "main", os.path.basename(source))
            elif (repo, source) in self.recipes:
                is_behind |= self.needs_rebuilding(repo, ref, source)
        return is_behind or text != (top / name).read_text()

    def act(self):
        chance = self.chance
        repo = chance.choice(self.repos)
        ref, other = (chance.choice(self.branches[repo]) for _ in range(2))
        number, raw = chance.randrange(3), chance.choice("abcde")
        match chance.choice(
            ["edit", "add", "link", "build", "build", "all", "commit", "branch", "merge", "merge"]
        ):
            case "edit":
                repo.sh(f"echo {raw}{number} > {raw}", ref)
            case "add":
                repo.sh(
                    f"if [ -e in/1{number} ]; then rm in/1{number}; else echo {number} > in/1{number}; fi",
                    ref,
                )
            case "link":
                repo.sh(f"ln -sfn {chance.choice('de')} latest", ref)
            case "build":
                self.build(repo, ref, chance.choice(self.outputs(repo)))
            case "all":
                for name in self.outputs(repo):
                    self.build(repo, ref, name)
            case "commit":
                repo.commit(ref, if_changed=True)
            case "branch":
                repo.commit(ref, if_changed=True)
                self.branches[repo].append(f"b{len(self.branches[repo])}")
                repo.act(ref, "branch", self.branches[repo][-1])
            case "merge" if other != ref:
                repo.commit(ref, if_changed=True)
                repo.commit(other, if_changed=True)
                side = chance.choice(["source", "dest"])
                repo.mount.call("merge", f"{repo.name}/@{ref}", source=other, strategy=side)

    def outputs(self, repo):
        return [name for by, name in self.recipes if by is repo]

    def check(self):
        repo = self.chance.choice(self.repos)
        ref = self.chance.choice(self.branches[repo])
        expected = {name: "stale" for name in self.outputs(repo) if self.needs_rebuilding(repo, ref, name)}
        assert repo.stale(ref=ref) == expected
        name = self.chance.choice(self.outputs(repo))
        assert repo.provenance(name, ref)["state"] == expected.get(name)
        held = {
            name: os.getxattr(repo / f"@{ref}/{name}", "user.lakefuse.content_id").decode()
            for name in self.outputs(repo)
        }
        for found in repo.mount.call("impact", f"{repo.name}/@{ref}/{self.chance.choice('abc')}")["outputs"]:
            if (
                found["repo"] == repo.name
                and ref in found["branches"]
                and held.get(found["path"]) == found["content_id"]
            ):
                assert found["stale"] == (found["path"] in expected), found


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@pytest.mark.slow
def test_stale_names_what_a_rebuild_would_run(shared_mount, seed):
    model = Model(shared_mount, random.Random(seed))
    for _ in range(40):
        model.act()
        model.check()
