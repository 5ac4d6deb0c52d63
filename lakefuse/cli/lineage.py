"""Commands for a dataset's family tree, and for proof that nobody changed it."""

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

_EXIT_STATUS = {"verified": 0, "tampered": 1, "not_anchored": 3, "could_not_check": 4}
_ANCHOR_HELP = "file:PATH or ethereum:RPC_URL#CONTRACT. Default: $LAKEFUSE_ANCHOR, else a file of your own."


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


@command(
    "verify",
    "lakefuse verify /mnt/hr/@main/Salaries.csv\nlakefuse verify hr/Salaries.csv --store s3://bucket/lake",
)
@click.argument("path", type=PATH)
@click.option("--with", "address", metavar="ANCHOR", help=_ANCHOR_HELP)
@click.option("--strict", is_flag=True, help="Give not_anchored if anything is newer than the anchor.")
@click.option("--store", metavar="STORE", help="Use no mount. PATH is then REPO/PATH, or a lakefuse:// path.")
@click.option("--endpoint-url", metavar="URL", help="With --store, the store's server.")
def verify(
    path: str, address: str | None, strict: bool, store: str | None, endpoint_url: str | None, as_json: bool
) -> None:
    """Check a dataset in the store against its anchor.

    Exit status: 0 verified, 1 tampered, 3 not anchored, 4 could not check.
    """

    from lakefuse import integrity
    from lakefuse.anchors.automatic import parse_dataset
    from lakefuse.anchors.verdict import could_not_check

    if endpoint_url is not None and store is None and not is_url(path):
        raise click.UsageError("--endpoint-url needs --store")
    # Status 1 accuses someone of tampering, so no other failure may end in it.
    try:
        dataset: Place | integrity.Unmounted
        if is_url(path):
            place = (session := Direct.of(store, endpoint_url=endpoint_url)).locate(path)
            dataset = integrity.Unmounted(session.store, endpoint_url, place.repo, place.path, place.ref)
        else:
            dataset = (
                locate(path)
                if store is None
                else integrity.Unmounted(store, endpoint_url, *parse_dataset(path))
            )
        with progress_bar() as progress:
            found = integrity.verify(dataset, address, strict=strict, progress=progress)
    except InvalidValue as error:
        raise click.UsageError(show_text(str(error))) from None
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if not isinstance(error, LakeError | OSError):
            traceback.print_exc()
        found = could_not_check(address or "", error)
    print_answer(found, _plain(found), as_json)
    sys.exit(_EXIT_STATUS[found.verdict])


def _plain(found: "Verification") -> str:
    fields = {
        "anchor": found.anchor,
        "anchored hash": found.anchored_hash,
        "computed hash": found.computed_hash,
        "read by": "the mount, as you cannot reach its store" if found.read_by == "mount" else None,
    }
    return _fields(f"{found.verdict.replace('_', ' ')}: {found.message}", fields)


def _fields(title: str, fields: Mapping[str, str | None]) -> str:
    lines = [title, *(f"  {name:<15}{value}" for name, value in fields.items() if value)]
    return "\n".join(map(show_text, lines))
