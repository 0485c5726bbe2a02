"""Select the store implementation for a location."""

from ..common.paths import is_url
from .local_store import LocalStore
from .s3_store import S3Store
from .store import Store


def open_store(location: str) -> Store:
    """Return the store at `location`, which is an absolute path or an `s3://` URL. Nothing is read."""
    return S3Store(location) if is_url(location) else LocalStore(location)
