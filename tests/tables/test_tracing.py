import os
import random
import subprocess

import pytest

from lakefuse import tables
from lakefuse.errors import NotFound
from tests.support.programs import require


class Graph:
    """Commits, each with the text of one CSV."""

    def __init__(self, write):
        self.write = write
        self.parents, self.texts, self.opened = {"root": []}, {"root": None}, []

    def commit(self, name, parents, rows, header="id,pay,name"):
        self.parents[name] = parents.split()
        self.texts[name] = "\n".join([header, *rows.split()]) + "\n"

    def table(self, commit):
        self.opened.append(commit)
        return tables.Table.at(self.write(f"{commit}.csv", self.texts[commit]))

    def trace(self, head, column="pay", key="1"):
        return tables.trace(
            tables.TableHistory(head, self.parents, self.texts.get, self.table), {"id": key}, column
        )

    def log(self, head, column="pay", key="1"):
        with self.trace(head, column, key) as tracer:
            return [(edit.commit, edit.merged_by) for edit in tracer.log()]


@pytest.fixture
def graph(write):
    graph = Graph(write)
    graph.commit("first", "root", "1,10,Ada 2,20,Bob")
    return graph


def test_blame_reads_no_further_back_than_the_change(graph):
    graph.commit("other", "first", "1,10,Ada 2,21,Bob")
    graph.commit("rise", "other", "1,11,Ada 2,21,Bob")
    graph.commit("sorted", "rise", "Bob,2,21 Ada,1,11", header="name,id,pay")
    with graph.trace("sorted") as tracer:
        edit = tracer.blame()
    assert (edit.commit, edit.old["pay"], edit.new["pay"], edit.merged_by) == ("rise", "10", "11", None)
    assert graph.opened == ["sorted", "rise", "other"]


def test_merged_by_is_the_merge_into_this_branch(graph):
    graph.commit("fix", "first", "1,11,Ada 2,20,Bob")
    graph.commit("to-staging", "first fix", "1,11,Ada 2,20,Bob")
    graph.commit("to-main", "first to-staging", "1,11,Ada 2,20,Bob")
    assert graph.log("to-staging") == [("fix", "to-staging"), ("first", None)]
    assert graph.log("to-main") == [("fix", "to-main"), ("first", None)]


def test_a_value_that_was_live_until_a_conflict_stays_in_the_log(graph):
    graph.commit("here", "first", "1,11,Ada")
    graph.commit("there", "first", "1,12,Ada")
    graph.commit("take-source", "here there", "1,12,Ada")
    graph.commit("take-dest", "here there", "1,11,Ada")
    assert graph.log("take-source") == [("there", "take-source"), ("here", None), ("first", None)]
    assert graph.log("take-dest") == [("here", None), ("first", None)]


def test_a_merge_that_brings_back_an_old_value_is_listed(graph):
    graph.commit("here", "first", "1,11,Ada 2,20,Bob")
    graph.commit("there", "first", "1,10,Ada 2,22,Bob")
    graph.commit("merge", "here there", "1,10,Ada 2,22,Bob")
    assert graph.log("merge") == [("merge", None), ("here", None), ("first", None)]


def test_a_merge_that_only_joins_cells_is_no_change_to_the_row(graph):
    graph.commit("here", "first", "1,10,Ann")
    graph.commit("rise", "first", "1,11,Ada")
    graph.commit("lost", "rise", "1,11,Amy")
    graph.commit("joined", "here lost", "1,11,Ann")
    graph.commit("invented", "here lost", "1,12,Ann")
    graph.commit("promoted", "first joined", "1,11,Ann")
    assert graph.log("joined", None) == [("rise", "joined"), ("here", None), ("first", None)]
    assert graph.log("promoted", None) == [("rise", "promoted"), ("here", "promoted"), ("first", None)]
    for head, blamed in {"joined": "rise", "promoted": "rise", "invented": "invented"}.items():
        with graph.trace(head, None) as tracer:
            assert tracer.blame().commit == blamed


def test_a_new_column_changes_only_the_rows_that_it_fills(graph):
    graph.commit("bonus", "first", "1,10,Ada,5 2,20,Bob,", header="id,pay,name,bonus")
    assert graph.log("bonus", None, "1") == [("bonus", None), ("first", None)]
    assert graph.log("bonus", None, "2") == graph.log("bonus", "pay", "1") == [("first", None)]
    assert graph.log("bonus", "bonus", "2") == [("bonus", None)]


def test_a_malformed_version_is_passed_over_with_a_note(graph):
    graph.commit("broken", "first", "1,10")
    graph.commit("mended", "broken", "1,10,Ada")
    with graph.trace("mended") as tracer:
        assert tracer.blame().commit == "first"
        assert "broken.csv, line 2" in tracer.notes[0]
    with pytest.raises(tables.MalformedTable):
        graph.log("broken")


def test_a_row_or_column_that_never_was_is_an_error(graph):
    with pytest.raises(NotFound, match="id='9'"):
        graph.log("first", key="9")
    with pytest.raises(tables.UnknownColumn, match="'pay'"):
        graph.log("first", column="Pay")
    graph.commit("twice", "first", "1,10,Ada 1,11,Ada")
    with pytest.raises(tables.TableError, match="more than one row"):
        graph.log("twice")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_cell_blame_is_gits_answer_for_a_file_that_holds_only_that_cell(graph, tmp_path, seed):
    environment = os.environ | {"GIT_DIR": str(tmp_path / "git"), "GIT_CONFIG_GLOBAL": os.devnull}

    def git(*arguments, text=""):
        command = [require("git"), "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, input=text, text=True, env=environment).strip()

    def mirror(name, pay):
        blob = git("hash-object", "-w", "--stdin", text=pay)
        parents = [word for parent in graph.parents[name] if parent in ids for word in ("-p", ids[parent])]
        ids[name] = git(
            "commit-tree", git("mktree", text=f"100644 blob {blob}\tcell\n"), "-m", name, *parents
        )

    git("init", "-q", "--bare")
    chance, ids = random.Random(seed), {}
    mirror("first", "10")
    for number in range(14):
        name, pay = f"c{number}", chance.choice(["10", "11", "12"])
        parents = chance.sample(list(ids)[-4:], min(chance.choice([1, 2]), len(ids)))
        graph.commit(name, " ".join(parents), f"2,{number},Bob 1,{pay},Ada")
        mirror(name, pay)
        with graph.trace(name) as tracer:
            assert tracer.blame().commit == git("log", "-1", "--format=%s", ids[name], "--", "cell")


@pytest.mark.slow
def test_a_renamed_column_is_followed_and_so_is_a_renamed_key(graph):
    graph.commit("start", "root", "1,10,Ada 2,20,Bob", header="staff,wage,name")
    graph.commit("rise", "start", "1,11,Ada 2,20,Bob", header="staff,wage,name")
    graph.commit("renamed", "rise", "1,11,Ada 2,20,Bob 3,30,Cy", header="staff,pay,name")
    graph.commit("key", "renamed", "1,11,Ada 2,20,Bob 3,30,Cy")
    assert graph.log("key") == graph.log("key", None) == [("rise", None), ("start", None)]
    with graph.trace("key") as tracer:
        assert tracer.blame().old == {"id": "1", "pay": "10", "name": "Ada"}
        assert "'pay' was once called 'wage'" in tracer.notes[1]
    assert graph.log("key", "wage") == [("renamed", None), ("rise", None), ("start", None)]


def test_a_column_that_replaces_another_is_not_followed_into_it(graph):
    graph.commit("replaced", "first", "1,10,Ada 2,99,Bob", header="id,bonus,name")
    assert graph.log("replaced", "bonus") == [("replaced", None)]


def test_a_column_that_takes_the_name_of_a_dropped_one_keeps_its_own_history(graph):
    graph.commit("both", "first", "1,10,Ada,5 2,20,Bob,6", header="id,pay,name,net")
    graph.commit("dropped", "both", "1,Ada,5 2,Bob,6", header="id,name,net")
    graph.commit("renamed", "dropped", "1,Ada,5 2,Bob,6", header="id,name,pay")
    with graph.trace("renamed") as tracer:
        assert tracer.blame().commit == "both"


def test_a_new_row_number_does_not_change_a_row(graph):
    graph.commit("numbered", "root", "0,1,10 1,2,20", header=",id,pay")
    graph.commit("filtered", "numbered", "0,2,20", header=",id,pay")
    assert graph.log("filtered", None, "2") == [("numbered", None)]
