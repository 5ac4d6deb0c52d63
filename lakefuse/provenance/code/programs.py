"""What a command line says about the code that it runs."""

import posixpath
import re

from lakefuse.platform.procfs import ProcessView

SHELLS = frozenset([b"sh", b"dash", b"ash", b"bash", b"zsh", b"ksh", b"mksh", b"fish", b"busybox"])
MAKE = frozenset([b"make", b"gmake"])
_LOCK_FILES = {
    rb"i?python[\d.]*|pypy[\d.]*": b"uv.lock poetry.lock pixi.lock pdm.lock Pipfile.lock pylock.toml"
    b" conda-lock.yml requirements.txt",
    rb"R|Rscript": b"renv.lock",
    rb"julia": b"Manifest.toml",
    rb"node": b"package-lock.json yarn.lock pnpm-lock.yaml",
    rb"ruby": b"Gemfile.lock",
    rb"perl": b"cpanfile.snapshot",
}
"""For each interpreter that is not a shell."""
_TAKES_A_VALUE = re.compile(rb"-[WX]|[-+][a-z]*[oO]")
_SOURCE_FILE = re.compile(rb"[^-].*\.(?:py|sh|R|jl|sql|js|rb|pl|ipynb)")


def _program(view: ProcessView) -> bytes:
    return posixpath.basename(view.argv[0]) if view.argv else b""


def _in_full(view: ProcessView, path: bytes) -> bytes:
    return posixpath.normpath(posixpath.join(view.directory, path))


def variables(view: ProcessView) -> dict[bytes, bytes]:
    return dict(pair.partition(b"=")[::2] for pair in view.environment.split(b"\0") if pair)


def lock_names(view: ProcessView) -> list[bytes]:
    program = _program(view)
    found = (names for pattern, names in _LOCK_FILES.items() if re.fullmatch(pattern, program))
    return next(found, b"").split()


def shell_text(view: ProcessView) -> bytes | None:
    """The TEXT of `sh -c TEXT`."""
    if _program(view) in SHELLS:
        for word, following in zip(view.argv[1:6], view.argv[2:], strict=False):
            if re.fullmatch(rb"-[a-z]*c[a-z]*", word):
                return following
    return None


def script_paths(view: ProcessView) -> tuple[bytes, ...]:
    """Where its script may lie. It is the first of these that is a file."""
    return tuple(_in_full(view, name) for name in _script_names(view))


def _script_names(view: ProcessView) -> list[bytes]:
    program, words = _program(view), iter(view.argv[1:])
    if program in MAKE:
        return [next(words, b"")] if b"-f" in words else [b"GNUmakefile", b"makefile", b"Makefile"]
    if not (lock_names(view) or program in SHELLS) or shell_text(view) is not None:
        return []
    for word in words:
        if word == b"-m":
            module = next(words, b"").replace(b".", b"/")
            return [module + b".py", module + b"/__main__.py"]
        if word.startswith(b"--file="):
            return [word.removeprefix(b"--file=")]
        if word == b"-" or (program not in SHELLS and re.fullmatch(rb"-[A-Za-z]?[ce]", word)):
            return []
        if _TAKES_A_VALUE.fullmatch(word):
            next(words, b"")
        elif word.startswith(b"/") and posixpath.dirname(word) == posixpath.dirname(view.argv[0]):
            # An installed tool, such as torchrun, is no script of the user's. It may be given one.
            return [*filter(_SOURCE_FILE.fullmatch, words)][:1]
        elif not word.startswith(b"-"):
            return [word]
    return [view.streams[0]] if is_file(view.streams[0]) else []


def interpreter_paths(view: ProcessView) -> tuple[bytes, ...]:
    """Likewise for its interpreter. `/proc/PID/exe` would lead out of a virtual environment."""
    if not lock_names(view) and not script_paths(view):
        return ()
    places = [b""] if b"/" in view.argv[0] else variables(view).get(b"PATH", b"").split(b":")
    return tuple(_in_full(view, posixpath.join(place, view.argv[0])) for place in places)


def code_directories(view: ProcessView) -> tuple[bytes, ...]:
    """Where a process's checkout may be: around its script, or else around its directory."""
    named = [_in_full(view, word) for word in view.argv[:4] if _SOURCE_FILE.fullmatch(word)]
    places = [*map(posixpath.dirname, (script_paths(view) or named)[:1]), view.directory]
    return tuple(dict.fromkeys(place for place in places if place.startswith(b"/")))


def is_file(link: bytes) -> bool:
    """Of what a standard stream leads to."""
    return link.startswith(b"/") and not link.startswith(b"/dev/") and not link.endswith(b" (deleted)")
