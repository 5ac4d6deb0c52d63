import pytest
from click.testing import CliRunner

from lakefuse.cli.main import lakefuse


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("comit", " Did you mean 'commit'?"),
        ("stauts", " Did you mean 'stats' or 'status'?"),
        ("LOG", " Did you mean 'log'?"),
        ("xyzzy", ""),
    ],
)
def test_a_mistyped_command_suggests_the_right_one(typed, meant):
    done = CliRunner().invoke(lakefuse, [typed])
    assert done.exit_code == 2
    assert done.stderr.endswith(f"No such command '{typed}'.{meant}\n")
