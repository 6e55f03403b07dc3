"""The file that holds a stored model: a JSON header, raw arrays and a checksum.

docs/storage.md defines the layout.
"""

import hashlib
import json
import math
import os
import re
import struct
import uuid
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from .._utils.arrays import Array
from .._utils.memory import MIB, require_memory

Json: TypeAlias = Any  # what the json module reads and writes

MAGIC = b"SIMLEARN"
PREFIX = struct.Struct("<8sIQ")  # magic, format, bytes of the header
DIGEST_BYTES = 32
DTYPES = re.compile(r"\|[biu]1|<[iuf][248]|(<U|\|S)[1-9]\d{0,5}|<[Mm]8\[\w{1,4}\]")


def write(path: Path, version: int, content: Json, arrays: list[Array]) -> None:
    """Write the file whole under another name, then move it into place."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist. Create it.")
    arrays = [np.asarray(a, a.dtype.newbyteorder("<"), order="C") for a in arrays]
    table = [{"dtype": a.dtype.str, "shape": a.shape} for a in arrays]
    header = json.dumps({"arrays": table, "content": content}, allow_nan=False).encode()
    parts: list[bytes | memoryview] = [PREFIX.pack(MAGIC, version, len(header)), header]
    parts += [a.reshape(-1).view(np.uint8).data for a in arrays]
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    digest = hashlib.sha256()
    try:
        with scratch.open("xb") as file:
            for part in parts:
                file.write(part)
                digest.update(part)
            file.write(digest.digest())
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def read(path: Path, newest: int) -> tuple[int, Json, list[Array]]:
    """Return the format's number, the content and the arrays. The checksum is verified first."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        prefix = file.read(PREFIX.size)
        if not prefix.startswith(MAGIC):
            raise ValueError(
                "it was not written by similarity_learn.save. Open a pickle with pickle"
            )
        if size < PREFIX.size + DIGEST_BYTES:
            raise ValueError("it is truncated. Copy it again")
        _, version, header_bytes = PREFIX.unpack(prefix)
        if not 1 <= version <= newest:
            raise ValueError(
                f"it has format {version}, and this release reads up to {newest}. Upgrade "
                "similarity-learn to open a newer file"
            )
        _verify(file, size - DIGEST_BYTES)
        room = size - PREFIX.size - DIGEST_BYTES - header_bytes
        if room < 0:
            raise ValueError("its header claims more bytes than the file holds")
        require_memory(size / 8, "it", "Load it on a larger machine")
        file.seek(PREFIX.size)
        header = json.loads(file.read(header_bytes))
        layout = [_layout(entry) for entry in header["arrays"]]
        if sum(dtype.itemsize * math.prod(shape) for dtype, shape in layout) != room:
            raise ValueError("its arrays claim another size than the file holds")
        arrays = [
            np.fromfile(file, dtype, math.prod(shape)).reshape(shape) for dtype, shape in layout
        ]
        return version, header["content"], arrays


def _verify(file: BinaryIO, length: int) -> None:
    """Require that the first ``length`` bytes are followed by their checksum, and no more."""
    file.seek(0)
    digest = hashlib.sha256()
    for start in range(0, length, MIB):
        digest.update(file.read(min(MIB, length - start)))
    if digest.digest() != file.read():
        raise ValueError(
            "it is truncated or altered, as its checksum shows. Copy it again, in binary"
        )


def _layout(entry: Json) -> tuple[np.dtype[np.generic], list[int]]:
    """Return the dtype and the shape of one entry in the table of arrays."""
    shape = entry["shape"]
    if not DTYPES.fullmatch(entry["dtype"]) or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError(f"it describes an array that the format does not have: {entry}")
    return np.dtype(entry["dtype"]), shape
