"""Commands for a dataset's family tree, and for proof that nobody changed it."""

import os
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_answer, progress_bar, say
from lakefuse.cli.terminal import terminal_width
from lakefuse.errors import InvalidValue, LakeError
from lakefuse.names import show_text
from lakefuse.session import Place, call, locate
from lakefuse.session.urls import Direct, is_url
from lakefuse.units import counted

if TYPE_CHECKING:
    from lakefuse.anchors.verdict import Verification
    from lakefuse.integrity import Unmounted

_EXIT_STATUS = {"verified": 0, "tampered": 1, "not_anchored": 3, "could_not_check": 4}
_ANCHOR_HELP = "file:PATH or ethereum:RPC_URL#CONTRACT. Default: $LAKEFUSE_ANCHOR, else a file of your own."
_KEY_HELP = "An Ed25519 key, in OpenSSH's or PEM form."
_PASSPHRASE = "LAKEFUSE_KEY_PASSPHRASE"


@command("lineage", "lakefuse lineage /mnt/hr/@main/Salaries.csv --search 'dropped column'")
@click.argument("path", type=PATH)
@click.option("--search", metavar="TEXT", default="", help="Only versions with this text in some column.")
@click.option("--canonical", is_flag=True, help="Print the RFC 8785 bytes whose hash is anchored.")
def lineage(path: str, search: str, canonical: bool, as_json: bool) -> None:
    """Draw a dataset's versions on all branches, and say what each changed."""
    if canonical and search:
        raise click.UsageError("--canonical covers every version, so it takes no --search")
    place = locate(path)
    if canonical:
        # With no final newline, so that sha256sum gives the anchored hash.
        sys.stdout.buffer.write(call(place, "canonical")["canonical"].encode())
        return
    import msgspec

    from lakefuse.lineage.listing import Lineage

    with progress_bar() as progress:
        found = msgspec.convert(call(place, "lineage", {"search": search, "wait": None}, progress), Lineage)
    print_answer(found, found.plain(terminal_width()), as_json)
    if not found.versions and not as_json:
        say("no version matches" if search else "it has no committed version yet")


@command(
    "anchor", "lakefuse anchor /mnt/hr/@main/Salaries.csv\nlakefuse anchor --deploy https://rpc.example.com"
)
@click.argument("path", type=PATH, required=False)
@click.option("--to", "address", metavar="ANCHOR", help=_ANCHOR_HELP)
@click.option("--deploy", metavar="RPC_URL", help="Deploy the Ethereum contract, and print its ANCHOR.")
@click.option("--allow", metavar="ACCOUNT", help="As the contract's deployer, let this account anchor too.")
@click.option("--revoke", metavar="ACCOUNT", help="As the contract's deployer, stop this account anchoring.")
def anchor(
    path: str | None,
    address: str | None,
    deploy: str | None,
    allow: str | None,
    revoke: str | None,
    as_json: bool,
) -> None:
    """Store the hash of a dataset's family tree outside the store."""
    from lakefuse import integrity
    from lakefuse.anchors.address import deploy_anchor, open_anchor

    if sum(given is not None for given in (path, deploy, allow, revoke)) != 1:
        raise click.UsageError("give exactly one of PATH, --deploy, --allow and --revoke")
    if path is not None:
        with progress_bar() as progress:
            receipt = integrity.anchor(locate(path), address, progress)
        done, count = "anchored" if receipt.added else "already anchored", receipt.anchored_versions
        fields = {"anchor": receipt.anchor, "anchored hash": receipt.anchored_hash}
        print_answer(receipt, _fields(f"{done}: {counted(count, 'version')}", fields), as_json)
    elif deploy is not None:
        if address is not None:
            raise click.UsageError("--deploy makes a new anchor, so it takes no --to")
        deployed = deploy_anchor(deploy).address
        print_answer({"anchor": deployed}, deployed, as_json)
    else:
        target, account, allowed = open_anchor(address), allow or revoke or "", allow is not None
        target.permit(account, allowed)
        answer = {"anchor": target.address, "account": account, "allowed": allowed}
        print_answer(answer, f"{account} may {'now' if allowed else 'no longer'} anchor", as_json)


@command("attest", "lakefuse attest /mnt/ml/@model-3/model.pt --output model.proof --key ~/.ssh/id_ed25519")
@click.argument("path", type=PATH)
@click.option("--output", "-o", type=PATH, metavar="FILE", required=True, help="Where to write the proof.")
@click.option("--key", type=PATH, metavar="PRIVATE_KEY", required=True, help=_KEY_HELP)
@click.option("--with", "address", metavar="ANCHOR", help=_ANCHOR_HELP)
def attest(path: str, output: str, key: str, address: str | None, as_json: bool) -> None:
    """Write a signed proof of how a file or a directory was made."""
    from lakefuse import attestation

    def passphrase() -> str:
        if _PASSPHRASE not in os.environ and not sys.stdin.isatty():
            raise InvalidValue(f"{key} has a passphrase", hint=f"set {_PASSPHRASE}, or use a terminal")
        return os.environ.get(_PASSPHRASE) or click.prompt(f"Passphrase for {key}", hide_input=True, err=True)

    with progress_bar() as progress:
        done = attestation.attest(locate(path), output, key, passphrase, address, progress)
    amounts = map(counted, (len(done.subject), done.steps, done.inputs), ("file", "step", "input"))
    text = _fields(f"wrote {output}: {', '.join(amounts)}", {"commit": done.commit, "key": done.key})
    lacks = (f"  {'may lack':<15}{show_text(gap.message)}" for gap in done.gaps)
    print_answer(done, "\n".join([text, *lacks]), as_json)


@command(
    "verify",
    "lakefuse verify /mnt/hr/@main/Salaries.csv\nlakefuse verify hr/Salaries.csv --store s3://bucket/lake\n"
    "lakefuse verify --proof model.proof --key signer.pub model.pt",
)
@click.argument("path", type=PATH, required=False)
@click.option("--with", "address", metavar="ANCHOR", help=_ANCHOR_HELP)
@click.option("--strict", is_flag=True, help="Give not_anchored if anything is newer than the anchor.")
@click.option("--recursive", "-r", is_flag=True, help="Also check its inputs, and theirs, back to raw data.")
@click.option("--store", metavar="STORE", help="Use no mount. PATH is then REPO/PATH, or a lakefuse:// path.")
@click.option("--endpoint-url", metavar="URL", help="With --store, the store's server.")
@click.option("--proof", type=PATH, metavar="FILE", help="Check what `attest` wrote. PATH is then the data.")
@click.option("--key", type=PATH, metavar="PUBLIC_KEY", help=f"With --proof, the signer's. {_KEY_HELP}")
def verify(
    path: str | None, address: str | None, strict: bool, recursive: bool, store: str | None,
    endpoint_url: str | None, proof: str | None, key: str | None, as_json: bool,
) -> None:  # fmt: skip
    """Check a dataset in the store against its anchor, or check a proof.

    Exit status: 0 verified, 1 tampered, 3 not anchored, 4 could not check.
    """
    from lakefuse import integrity
    from lakefuse.anchors.verdict import could_not_check

    if (proof is None) != (key is None):
        raise click.UsageError("--proof and --key go together")
    if proof is not None and (recursive or store is not None or endpoint_url is not None):
        raise click.UsageError(
            "--proof reads no store, so it takes no --recursive, --store or --endpoint-url"
        )
    if endpoint_url is not None and store is None and not is_url(path):
        raise click.UsageError("--endpoint-url needs --store")
    # Status 1 accuses someone of tampering, so no other failure may end in it.
    try:
        if proof is not None and key is not None:
            found, text = _verify_proof(proof, key, path, address, strict)
        elif path is None:
            raise InvalidValue("give PATH, or --proof and --key")
        else:
            with progress_bar() as progress:
                dataset = _dataset(path, store, endpoint_url)
                found = integrity.verify(
                    dataset, address, strict=strict, recursive=recursive, progress=progress
                )
            text = _plain(found)
    except InvalidValue as error:
        raise click.UsageError(show_text(str(error))) from None
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if not isinstance(error, LakeError | OSError):
            traceback.print_exc()
        text = _plain(found := could_not_check(address or "", error))
    print_answer(found, text, as_json)
    sys.exit(_EXIT_STATUS[found.verdict])


def _dataset(path: str, store: str | None, endpoint_url: str | None) -> "Place | Unmounted":
    from lakefuse.anchors.automatic import parse_dataset
    from lakefuse.integrity import Unmounted

    if is_url(path):
        place = (session := Direct.of(store, endpoint_url=endpoint_url)).locate(path)
        return Unmounted(session.store, endpoint_url, place.repo, place.path, place.ref)
    return locate(path) if store is None else Unmounted(store, endpoint_url, *parse_dataset(path))


def _verify_proof(
    proof: str, key: str, data: str | None, address: str | None, strict: bool
) -> tuple["Verification", str]:
    from lakefuse.attestation import verify_proof
    from lakefuse.proof.text import tell

    found = verify_proof(proof, key, data, address, strict=strict)
    story = tell(found.statement.predicate) if found.statement and found.verdict != "tampered" else ""
    return found, f"{_verdict_line(found)}\n\n{story}".rstrip()


def _verdict_line(found: "Verification") -> str:
    return show_text(f"{found.verdict.replace('_', ' ')}: {found.message}")


def _plain(found: "Verification") -> str:
    skipped_inputs = found.verdict == "verified" and not found.inputs_checked
    fields = {
        "anchor": found.anchor,
        "anchored hash": found.anchored_hash,
        "computed hash": found.computed_hash,
        "read by": "the mount, as you cannot reach its store" if found.read_by == "mount" else None,
        "inputs": "--recursive checks them" if skipped_inputs else None,
    }
    return _fields(_verdict_line(found), fields)


def _fields(title: str, fields: Mapping[str, str | None]) -> str:
    lines = [title, *(f"  {name:<15}{value}" for name, value in fields.items() if value)]
    return "\n".join(map(show_text, lines))
