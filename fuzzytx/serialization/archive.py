"""Writing and reading a model file: a zip archive of `model.json` and `arrays.bin`."""

import hashlib
import io
import json
import math
import zipfile
from typing import IO, Any

import numpy as np

from fuzzytx._version import __version__
from fuzzytx.core import kernels
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.serialization import schema
from fuzzytx.serialization.migration import migrate_fields
from fuzzytx.serialization.schema import VERSION

FORMAT = "fuzzytx-model"
_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(name).newbyteorder("<") for name in ("f8", "f4", "i8", "u8", "i1", "u1", "?")
}
_DTYPES["axis"] = kernels.AXIS_DTYPE.newbyteorder("<")
_MAX_MEMBER_BYTES = 1 << 32  # Bounds the memory that a damaged archive can claim.
_COMPRESSION_LEVEL = 3  # A higher level takes longer to save, and gains little on byte planes.
_HEADER_BYTES = 40  # The zip header of the first member, with its name.


class UnreadableModelError(FuzzytxError):
    """A file that is not a model that this release can open. The message is a predicate that follows its name."""


def write_model(model: object, file: IO[bytes]) -> None:
    """Write a tree of schema classes, tuples, dicts, arrays and scalars. Equal models give equal bytes."""
    array_buffer = io.BytesIO()
    tree = _encode_node(model, array_buffer)
    array_bytes = array_buffer.getvalue()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "model": tree,
        "sha256": _compute_checksum(tree, array_bytes),
    }
    members = {"model.json": json.dumps(document, allow_nan=False).encode(), "arrays.bin": array_bytes}
    # Built in memory, because the bytes of a zip archive depend on whether its stream can seek.
    archive_buffer = io.BytesIO()
    with zipfile.ZipFile(archive_buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, _COMPRESSION_LEVEL)
    file.write(archive_buffer.getvalue())


def _encode_node(value: Any, array_buffer: IO[bytes]) -> Any:
    """Return `value` as a JSON node, appending the contents of its arrays to `array_buffer`."""
    if stored_name := schema.get_stored_name(value):
        fields = {
            field: _encode_node(getattr(value, attribute), array_buffer)
            for field, attribute in schema.get_fields(stored_name).items()
        }
        return {"type": stored_name, "fields": fields}
    if isinstance(value, np.ndarray):
        return _encode_array(value, array_buffer)
    if isinstance(value, dict):
        return {"type": "map", "fields": {key: _encode_node(item, array_buffer) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode_node(item, array_buffer) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    return value


def _encode_array(array: np.ndarray[Any, Any], array_buffer: IO[bytes]) -> dict[str, Any]:
    dtype_name = "axis" if array.dtype.names else "?" if array.dtype == bool else array.dtype.str[1:]
    if dtype_name not in _DTYPES:
        dtype_name = "i8"
    offset = array_buffer.tell()
    # Byte planes (every item's first byte, then every second byte) compress far better than whole items.
    array_buffer.write(np.ascontiguousarray(array, _DTYPES[dtype_name]).reshape(-1, 1).view(np.uint8).T.tobytes())
    return {"type": "array", "dtype": dtype_name, "shape": array.shape, "offset": offset}


def _compute_checksum(tree: object, array_bytes: bytes) -> str:
    return hashlib.sha256(json.dumps(tree).encode() + array_bytes).hexdigest()


def read_model(file: IO[bytes]) -> Any:
    """Return the tree in a file. Only the schema's classes can be constructed, so a file can run no code."""
    header = file.read(_HEADER_BYTES)
    if not header.startswith(b"PK") or b"model.json" not in header:
        raise UnreadableModelError(
            "is not a fuzzytx model file.", "pass a saved model; it is the first argument, before the table."
        )
    with zipfile.ZipFile(file) as archive:
        if any(member.file_size > _MAX_MEMBER_BYTES for member in archive.infolist()):
            raise UnreadableModelError("is too large to be a fuzzytx model file.")
        document = json.loads(archive.read("model.json"))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise UnreadableModelError("is not a fuzzytx model file.")
        version = document["version"]
        if version > VERSION:
            raise UnreadableModelError(
                f"has model format {version}, from a newer fuzzytx; this one reads up to {VERSION}.", "upgrade fuzzytx."
            )
        array_bytes = archive.read("arrays.bin")
    if document["sha256"] != _compute_checksum(document["model"], array_bytes):
        raise UnreadableModelError("is damaged, or was edited.", "copy the model file again, or fit the model again.")
    return _decode_node(document["model"], array_bytes, version)


def _decode_node(node: Any, array_bytes: bytes, version: int) -> Any:
    """Invert `_encode_node` for a file of format `version`. Lists become tuples."""
    if isinstance(node, list):
        return tuple(_decode_node(item, array_bytes, version) for item in node)
    if not isinstance(node, dict):
        return node
    node_type = node["type"]
    if node_type == "array":
        return _decode_array(node, array_bytes)
    if node_type == "float":
        return float(node["value"])
    fields = {key: _decode_node(item, array_bytes, version) for key, item in node["fields"].items()}
    if node_type == "map":
        return fields
    return schema.build_instance(node_type, migrate_fields(version, node_type, fields))


def _decode_array(node: dict[str, Any], array_bytes: bytes) -> np.ndarray[Any, Any]:
    dtype = _DTYPES[node["dtype"]]
    item_count = math.prod(node["shape"])
    planes = np.frombuffer(array_bytes, np.uint8, item_count * dtype.itemsize, node["offset"])
    items = planes.reshape(dtype.itemsize, item_count).T.copy().view(dtype)
    return items.reshape(node["shape"]).astype(dtype.newbyteorder("="))
