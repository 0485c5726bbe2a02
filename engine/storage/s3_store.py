"""A store in an S3 bucket. Each process resolves its endpoint and credentials, which are never sent with a job."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ...schemas.errors import MissingDataError, StorageError
from ..common.paths import get_file_state, get_filesystem, list_remote_entries, location_exists, read_bytes
from ..common.retry import call_with_retry, is_transient_error, translate_read_errors
from .byte_ranges import ByteRange, iter_remote_ranges
from .store import LOCK_KEY, Store

LEASE_SECONDS = 45


@cache
def _resolve_aws_config() -> tuple[Any, str, str]:
    """Return the credentials, endpoint and region, resolved as by the AWS tools."""
    import botocore.session

    session = botocore.session.get_session()
    if (credentials := session.get_credentials()) is None:
        raise StorageError(
            "no AWS credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile"
        )
    client_metadata = session.create_client("s3").meta
    return (
        credentials,
        client_metadata.endpoint_url,
        "us-east-1" if client_metadata.region_name == "aws-global" else client_metadata.region_name,
    )


@dataclass(frozen=True)
class S3Store(Store):
    """A `Store` whose `location` is an `s3://` URL."""

    location: str

    @property
    def _filesystem(self) -> Any:
        return get_filesystem(self.location)

    def check_compatibility(self) -> None:
        endpoint, bucket = _resolve_aws_config()[1], self.location.split("/")[2]
        try:
            self._filesystem.call_s3("head_bucket", Bucket=bucket)
        except Exception as error:
            cause = "there is no such bucket" if isinstance(error, FileNotFoundError) else error
            raise StorageError(f"{self.location} cannot be reached at {endpoint}: {cause}") from None
        super().check_compatibility()

    def _send_request[T](self, key: str, function: Callable[[str], T]) -> T:
        with translate_read_errors(self.get_location(key)):
            return call_with_retry(lambda: function(self.get_location(key)))

    def list_names(self, key: str) -> list[str]:
        with suppress(MissingDataError):
            return list(self._send_request(key, list_remote_entries))
        return []

    def exists(self, key: str) -> bool:
        return self._send_request(key, location_exists)

    def iter_ranges(self, ranges: Sequence[ByteRange]) -> Iterator[bytes]:
        return iter_remote_ranges(self.read_bytes, ranges)

    def get_size(self, key: str) -> int:
        return self._send_request(key, get_file_state).size

    def read_bytes(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        def read_range() -> bytes:
            with translate_read_errors(self.get_location(key)):
                return read_bytes(self.get_location(key), start, stop)

        return call_with_retry(read_range)

    def write_bytes(self, key: str, content: bytes | Iterable[bytes], durable: bool = True) -> None:
        body = content if isinstance(content, bytes) else b"".join(content)
        call_with_retry(lambda: self._filesystem.pipe_file(self.get_location(key), body))

    def delete_tree(self, key: str) -> None:
        try:
            if object_paths := self._filesystem.find(self.get_location(key)):
                self._filesystem.rm(object_paths)
        except Exception as error:  # Maintenance deletes the remaining objects.
            if not is_transient_error(error):
                raise

    def delete_file(self, key: str) -> None:
        with suppress(FileNotFoundError):
            call_with_retry(lambda: self._filesystem.rm_file(self.get_location(key)))

    def move_tree(self, key: str, target_key: str) -> None:
        object_paths = self._send_request(key, self._filesystem.find)
        prefix_length = len(self.get_location(key).partition("://")[2])
        for path in object_paths:
            call_with_retry(
                partial(self._filesystem.cp_file, path, self.get_location(target_key) + path[prefix_length:])
            )
        if object_paths:
            call_with_retry(lambda: self._filesystem.rm(object_paths))

    def get_delta_options(self) -> dict[str, str]:
        credentials, endpoint, region = _resolve_aws_config()
        access_key, secret_key, token = credentials.get_frozen_credentials()[:3]
        options = {"aws_access_key_id": access_key, "aws_secret_access_key": secret_key, "aws_session_token": token}
        options |= {"aws_endpoint_url": None if endpoint.endswith(".amazonaws.com") else endpoint, "aws_region": region}
        options |= {"allow_http": str(endpoint.startswith("http:")).lower(), "conditional_put": "etag"}
        return {name: value for name, value in options.items() if value}

    @contextmanager
    def try_acquire_lock(self) -> Iterator[bool]:
        """Use a lease that its holder renews, so that the lease of a killed run expires within a minute."""
        lease_url = self.get_location(LOCK_KEY)
        with suppress(FileNotFoundError):
            if time.time() - call_with_retry(lambda: get_file_state(lease_url)).modified_ns / 1e9 > LEASE_SECONDS:
                self._filesystem.rm_file(lease_url)
        try:
            self._filesystem.pipe_file(lease_url, b"held", mode="create")
        except OSError as error:
            if "pre-condition" not in str(error).lower() and "conflict" not in str(error).lower():
                raise
            yield False
            return
        stop_event = threading.Event()

        def renew_lease() -> None:
            while not stop_event.wait(LEASE_SECONDS / 4):
                with suppress(Exception):  # Runs are correct without the lock.
                    self._filesystem.pipe_file(lease_url, b"held")

        (renewal_thread := threading.Thread(target=renew_lease, daemon=True)).start()
        try:
            yield True
        finally:
            stop_event.set()
            renewal_thread.join(5)
            with suppress(Exception):
                self._filesystem.rm_file(lease_url)

    @contextmanager
    def flush_directory(self, key: str) -> Iterator[Callable[[], None]]:
        yield lambda: None  # An object is durable once it is written.
