"""The append-only ledger: snapshots of it, typed repositories that read them, and the writer that commits to it."""
