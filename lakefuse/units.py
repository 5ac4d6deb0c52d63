"""Times, durations and sizes as people write them."""

import re
from datetime import UTC, datetime, timedelta

from lakefuse.errors import InvalidValue

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER = r"(\d{1,15}(?:\.\d+)?)\s*"


def to_datetime(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_ns // 1000)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def format_time(time_ns: int) -> str:
    """RFC 3339, in UTC. The journal keeps microseconds, so this names its moments exactly."""
    return to_datetime(time_ns).isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_duration(text: str) -> float:
    """Seconds, from the likes of `90`, `15m`, `1h30m` or `14d`."""
    if not re.fullmatch(rf"(?:{_NUMBER}[smhdw]\s*)+|{_NUMBER}", text.strip()):
        raise InvalidValue(f"{text!r} is not a duration", hint="write it like 30s, 15m, 1h or 14d")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(rf"{_NUMBER}([smhdw]?)", text))


def parse_size(text: str) -> int:
    """Bytes, from the likes of `4096`, `512M` or `10GiB`. Units are powers of 1024."""
    found = re.fullmatch(rf"{_NUMBER}(?:([kmgt])i?)?b?", text.strip().lower())
    if not found:
        raise InvalidValue(f"{text!r} is not a size", hint="write it like 512M or 10G")
    return int(float(found[1]) * (1 << 10 * " kmgt".index(found[2] or " ")))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith(("directory", "entry")) else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
