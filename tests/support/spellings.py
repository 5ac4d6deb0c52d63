"""Actions and queries in each of their three spellings: control file, xattr and command."""

import errno
import json
import os

from tests.support.commands import lakefuse

SPELLINGS = ["file", "xattr", "command"]

_PLAIN_FIELD = {"commit": "message", "merge": "source", "reset": "path", "revert": "commit", "rollback": "to"}
_PLAIN_FIELD |= {"cherry_pick": "commit", "share": "path"}


def _arguments(repo, ref, action, value):
    field = _PLAIN_FIELD.get(action, "name")
    fields = dict(value) if isinstance(value, dict) else {field: value}
    target = repo / f"@{ref}"
    if action == "commit":
        words = [target]
    elif field == "path":
        words = [target / fields.pop(field)]
    elif field == "name":
        words = [target, fields.pop(field)]
    else:
        words = [repo / f"@{fields.pop(field)}", target]
    flags = []
    for name, given in fields.items():
        flag = "--meta" if name == "metadata" else "--" + name.replace("_", "-")
        if isinstance(given, dict):
            flags += [f"{flag}={key}={one}" for key, one in given.items()]
        else:
            flags.append(flag if given is True else f"{flag}={given}")
    return [action, "--json", *flags, "--", *words]


def act(spelling, repo, ref, action, value):
    """The action's result. `errno` in it is a name such as "EBUSY", where the spelling has one."""
    if spelling == "command":
        done = lakefuse(*_arguments(repo, ref, action, value), check=False)
        result = json.loads(done.stdout)
        assert result == repo.query(ref, "result")
        assert done.returncode == (0 if result["ok"] else 1)
        assert done.stderr.startswith("error: ") if done.returncode else not done.stderr
        return result
    data = os.fsencode(value) if isinstance(value, str | bytes) else json.dumps(value).encode()
    number = None
    try:
        if spelling == "xattr":
            os.setxattr(repo / f"@{ref}", f"user.lakefuse.{action}", data)
        else:
            with open(repo / f"@{ref}/.lakefuse/{action}", "wb", buffering=0) as control:
                assert control.write(data + b"\n") == len(data) + 1
    except OSError as error:
        number = errno.errorcode[error.errno]
    result = repo.query(ref, "result")
    assert result["ok"] == (number is None)
    return {**result, "errno": number}


def ask(repo, ref, query, path=""):
    """The plain and the JSON answer, on which all spellings must agree."""
    target, answers = repo / f"@{ref}" / path, []
    for ending, flags, decode in (("", [], str), (".json", ["--json"], json.loads)):
        found = [
            os.getxattr(target, f"user.lakefuse.{query}{ending}", follow_symlinks=False).decode(),
            lakefuse(query, target, *flags).stdout.removesuffix("\n"),
        ]
        if not path:
            found.append((target / ".lakefuse" / (query + ending)).read_text().removesuffix("\n"))
        assert all(decode(one) == decode(found[0]) for one in found), found
        answers.append(decode(found[0]))
    return answers
