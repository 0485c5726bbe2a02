"""Model files: a JSON card and safetensors weights, never a pickle."""

import json

import numpy as np
import safetensors.numpy
import xxhash

from ...schemas.errors import CorruptDataError
from ...schemas.records import FORMAT_VERSION
from ..common.hashing import compute_json_digest
from . import keys
from .store import Store, check_format

Labels = dict[str, dict[str, str | None]]  # Keyed by plant sheet column, then by `<capture_id>/<region>`.


def write_model(store: Store, attempt_id: int, card: dict, weights: dict[str, np.ndarray], labels: Labels) -> None:
    """Write the files of a model version.

    Args:
        store: The project's store.
        attempt_id: Identifies the model's directory.
        card: The model card, as JSON values. It is written last, with the checksums of the other files.
        weights: The arrays by name.
        labels: The labels that the model was trained on or compared by.
    """
    files = {
        "weights.safetensors": safetensors.numpy.save(
            {name: np.array(array, order="C") for name, array in weights.items()}
        ),
        "labels.json": json.dumps(labels).encode(),
    }
    for name, content in files.items():
        store.write_bytes(keys.get_model_file_key(attempt_id, name), content)
    checksums = {name: xxhash.xxh3_128_hexdigest(content) for name, content in files.items()} | {
        "card": compute_json_digest(card)
    }
    envelope = {"format": FORMAT_VERSION, "checks": checksums, "card": card}
    store.write_bytes(keys.get_model_file_key(attempt_id, "card.json"), json.dumps(envelope, indent=1).encode())


def read_card(store: Store, attempt_id: int) -> dict:
    """Return the verified card of a model version, as JSON values."""
    return _read_envelope(store, attempt_id)["card"]


def read_weights(store: Store, attempt_id: int) -> dict[str, np.ndarray]:
    """Return the verified arrays of a model version, by name."""
    return safetensors.numpy.load(_read_verified_file(store, attempt_id, "weights.safetensors"))


def read_labels(store: Store, attempt_id: int) -> Labels:
    """Return the verified training labels of a model version."""
    return json.loads(_read_verified_file(store, attempt_id, "labels.json"))


def _read_verified_file(store: Store, attempt_id: int, name: str) -> bytes:
    content = store.read_bytes(key := keys.get_model_file_key(attempt_id, name))
    if xxhash.xxh3_128_hexdigest(content) != _read_envelope(store, attempt_id)["checks"].get(name):
        raise CorruptDataError(f"{store.get_location(key)} is corrupt: its checksum is not the one in its card")
    return content


def _read_envelope(store: Store, attempt_id: int) -> dict:
    envelope = store.read_json(key := keys.get_model_file_key(attempt_id, "card.json"))
    check_format(envelope.get("format", FORMAT_VERSION), store.get_location(key))
    if envelope.get("checks", {}).get("card") != compute_json_digest(envelope.get("card")):
        raise CorruptDataError(f"{store.get_location(key)} is corrupt: it does not match its checksum")
    return envelope
