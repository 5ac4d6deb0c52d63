"""Takes passwords, tokens and keys out of a command line, because history is permanent.

An argument may itself be a script (`sh -c`, `python -c`, SQL), so the same patterns are applied inside
each argument as between arguments.
"""

import posixpath
import re
from collections.abc import Sequence

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"""(?:passw(?:or)?d|passphrase|secret|token|credentials?|signature|authorization|cookie|mnemonic
          |(?:api|access|account|secret|private|auth|license|encryption|signing|master|client|app|ssh
             |subscription|session|storage)_?key(?:_id)?|connection_?string
          |(?:^|_)(?:pass|pwd|pw|auth|sig|sas|pat|jwt|bearer|creds|(?:pg|db)pass))s?
        (?:_?(?:value|string|b64|\d+)|_(?:base|prod|production|staging|dev|test|ro|rw|old|new))?$
        |^(?:spark_hadoop_)?fs_azure_(?:account_key|sas)_""",
    re.VERBOSE,
)
# These count, or name, the words of a language model, which no one needs to hide.
_INNOCENT_NAME = re.compile(r"(?:^|_)(?:(?:max|min|num|n|new)_tokens?|(?:pad|eos|bos|unk)_token|no_\w+)$")
_VALUE = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\"[^"]*\\"|[^\s;&|"'])+"""
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
_ASSIGNMENT = re.compile(_NAME + r"""(?:\\?["'])?\]?[ \t]*(?::=|=>|[=:])[ \t]*""")
_FLAG_THEN_VALUE = re.compile(r"(?:(?<![\w-])(?=-)|\bset )(?P<name>[\w.-]{1,100})(?:[ \t]|\\\n)++(?!--)")
_QUOTED_WHOLE = re.compile(r"""(["'])(?P<name>[\w.-]{1,100})(?:=|: )(?P<value>[^"']+)\1""")
_WORD_THEN_QUOTE = re.compile(_NAME + r"""(?:["'][ \t]*,)?[ \t]+(?=["'])""")
_NEXT_VALUE = re.compile(r"(?:(?:Bearer|Basic|Token)[ \t]+)?" + _VALUE, re.IGNORECASE)
_SHAPES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        # A password may hold "@" or "/", so this runs to the last "@" that a host follows.
        r"://[^\s/:@]*:(?!\d+(?:/|$))(?P<secret>[^\s\"']+)@(?=[\w.\[-])",
        r"(?:jdbc:oracle:\w+:|\bsqlplus\s+(?:-\w+\s+)*)[\w$]+/(?P<secret>[^\s@]+)",
        r"\w:(?P<secret>[^\s:]{1,200})@(?:tcp|unix)\(",
        r"(?i:auth)\s*=?\s*\(\s*[^,()]{1,200},\s*(?P<secret>'[^']*'|\"[^\"]*\")",
        r"\b(?:echo|printf)\s(?P<secret>[^|;\n]{1,4000})"
        r"\|[^|;\n]{0,200}(?:--password-stdin|--with-token|sudo -S)",
        r"\balias set(?:\s+\S+){3}\s+(?P<secret>" + _VALUE + ")",
        r"https?://(?P<secret>[\w.~%-]{16,})@",
        r"://[^\s\"'?]{1,2000}\?(?:[^\s\"']{0,2000}?&)?(?i:key|code)=(?P<secret>[^\s&\"']+)",
        r"hooks\.slack\.com/services/(?P<secret>[\w/]+)",
        r"(?i:\bbearer)[ \t]+(?P<secret>[\w.~+/=-]{8,})",
        r"(?i:\bidentified[ \t]+by)[ \t]+(?P<secret>" + _VALUE + ")",
        r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))",
    )
]
_KNOWN_TOKEN = re.compile(
    r"""(?<![\w-])(?P<secret>(?:AKIA|ASIA)[A-Z0-9]{16}\b
        |(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|[sr]k_(?:live|test)_|sk-|AIza|ya29\.)[\w-]{20,}
        |hf_[A-Za-z0-9]{30,}|dapi[0-9a-f]{32}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)""",
    re.VERBOSE,
)
_SHAPES.append(_KNOWN_TOKEN)
_PLAIN_PATH = re.compile(r"[\w./@+-]*")
# Short options that carry a secret for these programs only: `mkdir -p` and `sort -u` do not.
_SHORT_OPTIONS = {
    "-p": ("mysql", "mysqldump", "mysqladmin", "mariadb", "sshpass", "mongo", "mongosh", "mongodump",
           "mongoexport", "beeline", "7z", "7za", "rar", "unrar", "login"),
    "-P": ("zip", "unzip", "sqlcmd", "bcp", "mosquitto_pub", "mosquitto_sub"),
    "-a": ("redis-cli",),
    "-w": ("ldapsearch",),
    "-k": ("openssl",),
    "-K": ("openssl",),
    "-passin": ("openssl",),
    "-passout": ("openssl",),
    "-u": ("curl", "lftp"),
    "-U": ("curl", "smbclient"),
    "-b": ("curl",),
    "--user": ("curl",),
    "--proxy-user": ("curl",),
}  # fmt: skip
_CURL_USER = "-[fsSLkvi]*u"
_SHAPES += [
    re.compile(
        rf"\b(?:{'|'.join(programs)})\b(?:[^|;\n]|(?<=\\)\n){{0,2000}}?"
        rf"\s{_CURL_USER if option == '-u' else option}[ \t=]*(?!-)(?P<secret>{_VALUE})"
    )
    for option, programs in _SHORT_OPTIONS.items()
]


def _names_a_secret(name: str) -> bool:
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")
    if _INNOCENT_NAME.search(words):
        return False
    # `--key id` and `--sort-key id` name columns; `OPENAI_KEY=...` does not.
    return bool(_SECRET_NAME.search(words)) or (name.isupper() and words.endswith("_key"))


def _looks_random(value: str) -> bool:
    return bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=_-]{16,}", value.strip("\"'")))


def _is_secret(name: str, value: str) -> bool:
    return _names_a_secret(name) or (name.lower().endswith("key") and _looks_random(value))


def redact_text(text: str) -> str:
    # A glob can give thousands of arguments, and a request waits while they are looked at.
    if _PLAIN_PATH.fullmatch(text) and "hooks." not in text:
        return _KNOWN_TOKEN.sub(REDACTED, text)
    spans = [match.span("secret") for shape in _SHAPES for match in shape.finditer(text)]
    spans += [m.span("value") for m in _QUOTED_WHOLE.finditer(text) if _is_secret(m["name"], m["value"])]
    for lead in (_ASSIGNMENT, _FLAG_THEN_VALUE, _WORD_THEN_QUOTE):
        for match in lead.finditer(text):
            name = match["name"]
            if name.lower().endswith("key") or _names_a_secret(name):
                value = _NEXT_VALUE.match(text, match.end())
                if value and _is_secret(name, value[0]):
                    spans.append(value.span())
    pieces, position = [], 0
    for start, stop in sorted(spans):
        if start >= position:
            pieces += [text[position:start], REDACTED]
        position = max(position, stop)
    return "".join(pieces) + text[position:]


def redact(argv: Sequence[str]) -> tuple[str, ...]:
    """The arguments, each secret replaced by `REDACTED`."""
    result: list[str] = []
    options: set[str] = set()
    for index, argument in enumerate(argv):
        previous = re.sub(f"^{_CURL_USER}$", "-u", argv[index - 1]) if index else ""
        # `aws configure set NAME VALUE` has no dash, and `cp api_token backup` has no secret.
        named = previous.startswith("-") or (index > 1 and argv[index - 2] == "set")
        takes_value = named and "=" not in previous and _is_secret(previous, argument)
        # `mc alias set NAME URL KEY SECRET`
        takes_value |= index > 5 and tuple(argv[index - 5 : index - 3]) == ("alias", "set")
        takes_value |= argv[0].endswith("sqlplus") and bool(re.match(r"[\w$]+/.", argument)) and index > 0
        if (takes_value or previous in options) and not argument.startswith("--"):
            result.append(REDACTED)
        else:
            result.append(_redact_argument(argument, options))
        program = posixpath.basename(argument)
        options.update(option for option, programs in _SHORT_OPTIONS.items() if program in programs)
    return tuple(result)


def _redact_argument(argument: str, options: set[str]) -> str:
    if argument[:2] in options and len(argument) > 2 and argument not in options:
        return argument[:2] + REDACTED
    # The shell has removed the quotes, so the value runs to the end, spaces and all.
    whole = re.match(r"([\w.-]+)(?:=|: )(?=.)", argument)
    if whole and _is_secret(whole[1], argument[whole.end() :]):
        return whole[0] + REDACTED
    return redact_text(argument)
