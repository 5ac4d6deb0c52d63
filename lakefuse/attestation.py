"""Signing a proof, and checking one. Both run in the caller's process, and checking needs no store."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from lakefuse.anchors.address import open_anchor
from lakefuse.anchors.anchoring import Tampered
from lakefuse.anchors.base import Anchor
from lakefuse.anchors.verdict import AnchorCheck, Verdict, Verification
from lakefuse.errors import AccessDenied, InvalidValue, LakeError, NameTaken
from lakefuse.integrity import EvidenceSource, anchored_around
from lakefuse.names import join_path, path_from_json, path_to_json
from lakefuse.progress import Progress, no_progress
from lakefuse.proof import keys
from lakefuse.proof.envelope import OPENING, seal, unseal
from lakefuse.proof.statement import NOT_ANCHORED, Statement, Story, StoryAnchor, Subject
from lakefuse.proof.story import link_subject
from lakefuse.provenance.queries.answers import Reason
from lakefuse.session import Place, call, locate
from lakefuse.session.mounted import OsFiles
from lakefuse.session.places import FileAccess
from lakefuse.session.urls import is_url


class Attested(msgspec.Struct, frozen=True):
    output: str
    key: str
    commit: str
    subject: tuple[Subject, ...]
    steps: int
    inputs: int
    gaps: tuple[Reason, ...]


class ProofVerification(Verification, frozen=True):
    key: str | None = None
    data_checked: bool = False
    statement: Statement | None = None
    """Given only if the signature matches."""


def attest(
    place: Place, output: str, key_path: str, passphrase: Callable[[], str], address: str | None = None,
    progress: Progress = no_progress,
) -> Attested:  # fmt: skip
    anchor, (files, destination) = open_anchor(address), _reach(output, place)
    if files.exists(destination) and stat.S_ISREG(files.stat(destination).mode):
        with files.open(destination) as old:
            if old.read(len(OPENING)) not in (b"", OPENING):
                raise NameTaken(f"{output} exists, and is not a proof", hint="choose another --output")
    key = keys.private_key(key_path, passphrase)
    place = place.resolved() if place.path and place.exists() else place
    statement = msgspec.convert(call(place, "statement", None, progress), Statement)
    story = _with_anchor(statement.predicate, anchor, place, progress)
    with files.open(destination, "wb") as file:
        file.write(seal(replace(statement, predicate=story), key))
    return Attested(
        output, keys.fingerprint(key.public_key()), story.commit, statement.subject, len(story.steps),
        len(story.files) - story.results, story.gaps,
    )  # fmt: skip


def _with_anchor(story: Story, anchor: Anchor, place: Place, progress: Progress) -> Story:
    """The first record that covers the result's commits, for the result or for a directory around it."""
    own = {commit for file in story.files[: story.results] for commit in file.commits}
    needed = max(one.sequence for one in story.commits if one.commit in own)
    covering = []
    for repo, path in anchored_around(anchor, [(place.repo, place.path)]):
        source = EvidenceSource(place._replace(path=path), progress, read_content=False)
        try:
            check = AnchorCheck(anchor, repo, path_to_json(path), source.examine)
        except AccessDenied:
            continue
        if (report := check.report(place.ref)).verdict is Verdict.TAMPERED:
            raise Tampered(f"{place} fails verification, so it was not attested: {report.message}")
        where = anchor.public_address, path_to_json(path), check.dataset
        covering += [
            StoryAnchor(*where, asdict(one.claim), one.time, one.position)
            for one in check.records
            if check.sequences[one.claim.journal] >= needed
        ]
    if covering:
        return replace(story, anchor=min(covering, key=lambda one: one.position))
    gap = Reason(NOT_ANCHORED, "no anchor covers this version, so only the signer vouches for its history")
    return replace(story, gaps=(gap, *story.gaps))


def verify_proof(
    proof: str, key_path: str, data: str | None = None, address: str | None = None, *, strict: bool = False
) -> ProofVerification:
    """An anchor is read only if `address` is given. Raises where there is no verdict."""
    key = keys.public_key(key_path)
    found = ProofVerification(Verdict.VERIFIED, "", address or "", key=keys.fingerprint(key))
    try:
        files, path = _reach(proof)
        with files.open(path) as file:
            # The data may have been given in the proof's place, and may be huge.
            opening = file.read(4096)
            statement = unseal(opening + file.read() if b'"payload' in opening else opening, key)
        story = statement.predicate
        found, notes = replace(found, statement=statement), [f"the key {found.key} signed this proof"]
        if data is not None:
            found = replace(found, data_checked=True)
            _require_match(statement, data)
        notes.append(f"{data} is what it describes" if data is not None else "no data was given to check")
        if (held := story.anchor) is not None:
            found = replace(
                found, anchor=address or held.address, anchored_hash=held.claim["tree"], anchored_at=held.time
            )
            if address is not None:
                _require_record(open_anchor(address), held)
                notes.append("the anchor holds its record")
    except Tampered as error:
        return replace(found, verdict=Verdict.TAMPERED, message=error.message)
    if story.anchor is None and (strict or address is not None):
        return replace(found, verdict=Verdict.NOT_ANCHORED, message="; ".join([*notes, "it names no anchor"]))
    return replace(found, message="; ".join(notes))


def _require_record(anchor: Anchor, wanted: StoryAnchor) -> None:
    records = anchor.records(wanted.dataset)
    if not any((asdict(one.claim), one.time) == (wanted.claim, wanted.time) for one in records):
        raise Tampered(f"the anchor lacks the record that the proof names, which was in {wanted.address}")


def _require_match(statement: Statement, data: str) -> None:
    story, (files, path) = statement.predicate, _reach(data)
    if story.is_directory != stat.S_ISDIR(files.stat(path).mode):
        kind = "directory" if story.is_directory else "file"
        raise LakeError(
            f"the proof is about the {kind} {story.repo}/{story.path}, and {data} is not a {kind}"
        )
    top = path_from_json(story.path)
    held = _below(files, path, top) if story.is_directory else [_hashed(files, path, top)]
    wanted = {one.name: one for one in statement.subject}
    for one in held:
        if one != (signed := wanted.pop(one.name, None)):
            name = f"{one.name} in {data}" if story.is_directory else data
            if signed is None:
                raise Tampered(f"{name} is not in the proof")
            raise Tampered(
                f"{name} has the SHA-256 {one.digest['sha256']}, and the proof says {signed.digest['sha256']}"
            )
    if wanted:
        raise Tampered(f"{min(wanted)} is missing from {data}")


def _below(files: FileAccess, directory: bytes, name: bytes) -> Iterator[Subject]:
    for info in files.list(directory):
        path, here = (join_path(one, os.fsencode(info.name)) for one in (directory, name))
        if not info.is_storable:
            raise Tampered(f"{path_to_json(here)} is neither a file, a directory nor a symlink")
        if info.kind == "directory":
            yield from _below(files, path, here)
        elif info.kind == "symlink":
            yield link_subject(here, files.readlink(path))
        else:
            yield _hashed(files, path, here)


def _hashed(files: FileAccess, path: bytes, name: bytes) -> Subject:
    running = hashlib.sha256()
    with files.open(path) as file:
        while block := file.read(1 << 20):
            running.update(block)
    return Subject(path_to_json(name), {"sha256": running.hexdigest()})


def _reach(path: str, near: Place | None = None) -> tuple[FileAccess, bytes]:
    """A local path, or a lakefuse:// one."""
    if is_url(path):
        place = locate(path, near)
        return place.session.files, place.below_top
    if not path:
        raise InvalidValue("a path is empty", hint="give a file's name")
    return OsFiles(Path()), os.fsencode(path)
