"""The base class of the repositories."""

from dataclasses import dataclass

from ..snapshot import Snapshot

IN_TEXT_LIST = "IN (SELECT unnest(?::TEXT[]))"


@dataclass(frozen=True)
class Repository:
    """Queries `snapshot` at its current commit, including after it advances."""

    snapshot: Snapshot
