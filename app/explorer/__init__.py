"""The explorer: read-only pages over the views, without scripts or external resources."""
