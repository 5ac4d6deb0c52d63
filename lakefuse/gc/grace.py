"""Reading the grace period. Apart from collection, so that the command line loads little to check it."""

from lakefuse.errors import InvalidValue
from lakefuse.units import parse_duration


def parse_grace(text: str) -> float:
    """Seconds. Whoever writes a bare 30 may well mean days, and could not get the content back."""
    seconds, text = parse_duration(text), text.strip()
    if seconds and text[-1].isdecimal():
        raise InvalidValue(
            f"the grace {text} has no unit", hint=f"write {text}d for days, or {text}s for seconds"
        )
    return seconds
