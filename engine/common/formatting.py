"""Format counts and lists for messages."""

from collections.abc import Sequence


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as `1,200 captures`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(names: Sequence[str], max_count: int = 10) -> str:
    """Join at most `max_count` of `names` and count the remainder, such as `P1, P2 and 5 more`."""
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
