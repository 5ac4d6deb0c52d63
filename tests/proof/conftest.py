import subprocess

import pytest

from tests.support.programs import require


def run(program, *arguments):
    return subprocess.run([require(program), *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """Pairs as the real tools write them: NAME is private, and NAME.pub public."""
    keys = tmp_path_factory.mktemp("keys")
    for name, *flags in [("ssh", "-N", ""), ("other", "-N", ""), ("ssh-locked", "-N", "sésame", "-a", "1")]:
        run("ssh-keygen", "-q", "-t", "ed25519", "-C", "Ann's laptop", "-f", keys / name, *flags)
    run("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", keys / "ecdsa")
    for name, *flags in [("pem",), ("pem-text", "-text"), ("pem-locked", "-aes256", "-pass", "pass:sésame")]:
        run("openssl", "genpkey", "-algorithm", "ed25519", "-out", keys / name, *flags)
        run(
            "openssl",
            "pkey",
            "-in",
            keys / name,
            "-passin",
            "pass:sésame",
            "-pubout",
            "-out",
            keys / f"{name}.pub",
        )
    (keys / "fingerprint").write_text(run("ssh-keygen", "-l", "-f", keys / "ssh.pub").split()[1])
    return keys
