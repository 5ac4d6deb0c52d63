"""Listed directories and followed symlinks, and which of them a command really relied on."""

import os
import posixpath
import stat
import termios
from collections.abc import Container, Iterator
from contextlib import suppress

from msgspec.structs import replace

from lakefuse.objects import trees
from lakefuse.objects.model import tree_of
from lakefuse.platform import procfs
from lakefuse.provenance.code import programs
from lakefuse.provenance.recording.process_tree import Expansion, Process
from lakefuse.provenance.recording.scopes import BUILD_TOOLS, scopes_of
from lakefuse.provenance.records.model import Listing, Lookup
from lakefuse.staging.nodes import Directory, Node

_START_SLACK_NS = 20_000_000
"""The kernel rounds a process's start down."""
_EXPANSION_LASTS_NS = 1_000_000_000
_MOST_REMEMBERED = 10_000
_COPIERS = frozenset([b"rsync", b"rclone"])
"""They list their destination, and no copy depends on the files beside it."""


def lookup_of(node: Node, being_written: Container[Node]) -> Lookup:
    """A listing is kept as a stored tree and the names that differ from it, so it costs what is staged."""
    workspace, path = node.workspace, node.path()
    lookup = Lookup(workspace.repo_id, workspace.name, path, commit=workspace.base)
    if not isinstance(node, Directory):
        assert isinstance(node.entry.data, bytes)
        return replace(lookup, target=node.entry.data)
    objects, tree, differing = workspace.repo.objects, node.tree, {}
    if workspace.committed_root:
        # A tree with shared changes in it is only in memory.
        tree = tree_of(trees.find(objects, workspace.committed_root, path))
        differing = {name: bool(new) for name, _, new in trees.differences(objects, tree, node.tree)}
    for name, child in node.overlay.items():
        if child not in being_written:
            differing[name] = child is not None and not child.is_special
    added, removed = (tuple(sorted(n for n in differing if differing[n] is there)) for there in (True, False))
    return replace(lookup, listing=Listing(tree, added, removed))


def attributed(process: Process, node: Node, lookup: Lookup) -> Lookup | None:
    """With its reader and scopes. None if it is no input, or waits for the command that a shell starts."""
    scopes, parent = scopes_of(process), process.parent
    own_only = tuple(scope for scope in scopes if scope != -process.scope)
    is_shell = process.program in programs.SHELLS
    if process.job.interactive and not process.facts.interactive:
        # A prompt's `git status` lists everything.
        return None
    if lookup.listing and process.facts.name in _COPIERS:
        return None
    if is_shell and process.facts.forked and parent is not None:
        lookup = replace(lookup, expanded=parent.number)
    elif is_shell:
        lookup = replace(lookup, expanded=process.number)
        if process.facts.interactive and _is_editing_a_line(process):
            return None
        if lookup.listing or process.facts.interactive:
            _remember(process, Expansion(lookup, node, procfs.since_boot()))
            scopes = () if process.facts.interactive else own_only
    elif lookup.listing and process.program in BUILD_TOOLS:
        # It lists directories to look for its implicit rules, and its own above all.
        scopes = () if _is_working_directory(process, node) else own_only
    elif lookup.listing and _may_be_import(process, node):
        if not programs.script_paths(process.view) or b"-m" in process.view.argv[:4]:
            scopes = () if _is_working_directory(process, node) else scopes
        lookup = replace(lookup, may_be_import=True)
    return replace(lookup, reader=process.number, scopes=scopes) if scopes else None


def _remember(shell: Process, expansion: Expansion) -> None:
    known = shell.expansions
    if len(known) > _MOST_REMEMBERED or (known and expansion.time - known[-1].time > _EXPANSION_LASTS_NS):
        known.clear()
    known.append(expansion)


def expanded_for(command: Process) -> Iterator[Lookup]:
    """What its shell looked up just before starting it. Listings count if its words name what they held."""
    shell, start = command.parent, command.facts.start
    if shell is None or not shell.expansions or command.facts.forked:
        return
    due = [one for one in shell.expansions if one.time <= start + _START_SLACK_NS]
    if not due or start - due[-1].time > _EXPANSION_LASTS_NS:
        return
    del shell.expansions[: len(due)]
    listed = {_location(one.node): one.node for one in due if isinstance(one.node, Directory)}
    is_named = any(_lies_in(command.view.directory, word, listed) for word in command.view.argv[1:])
    for one in due:
        if is_named or not one.lookup.listing:
            yield replace(one.lookup, reader=command.number, scopes=scopes_of(command))


def _location(node: Node) -> tuple[bytes, bytes]:
    return node.workspace.repo.name.encode(), node.path()


def _locations(path: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each repo and path that it could mean. A replay gives refs, and even the mount, other names."""
    names = path.split(b"/")
    return ((names[at - 1], b"/".join(names[at + 1 :])) for at, n in enumerate(names) if n.startswith(b"@"))


def _lies_in(directory: bytes, word: bytes, listed: dict[tuple[bytes, bytes], Directory]) -> bool:
    # Through a symlink, a word spells another path than the directory's own.
    if b"/" in word and any(posixpath.basename(word) in node.children for node in listed.values()):
        return True
    for repo, path in _locations(posixpath.normpath(posixpath.join(directory, word))):
        while path:
            path, _, name = path.rpartition(b"/")
            if (node := listed.get((repo, path))) and name in node.children:
                return True
    return False


def _is_working_directory(process: Process, node: Node) -> bool:
    return _location(node) in _locations(process.view.directory)


def _may_be_import(process: Process, directory: Node) -> bool:
    """Python lists a directory on its import path once, and again only after the directory has changed."""
    if not process.view.argv or b"python" not in posixpath.basename(process.view.argv[0]):
        return False
    if len(process.listed) > _MOST_REMEMBERED:
        process.listed.clear()
    before, process.listed[directory.id] = process.listed.get(directory.id), directory.entry.mtime_ns
    return before != directory.entry.mtime_ns


def _is_editing_a_line(shell: Process) -> bool:
    """Then it is completing a name. It expands a pattern only once the terminal is back in line mode."""
    terminal = shell.view.streams[0]
    with suppress(OSError, termios.error):
        if terminal.startswith((b"/dev/pts/", b"/dev/tty")):
            with open(os.open(terminal, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK), "rb", 0) as opened:
                return not termios.tcgetattr(opened)[3] & termios.ICANON
    return False


def python_source(compiled: Node) -> Node | None:
    """Python opens `__pycache__/x.*.pyc` in place of `x.py`, which it has just looked up."""
    cache = compiled.parent
    if cache is None or cache.entry.name != b"__pycache__" or cache.parent is None:
        return None
    source = cache.parent.children.get(compiled.entry.name.partition(b".")[0] + b".py")
    return source if source is not None and stat.S_ISREG(source.entry.mode) else None
