"""The container: a header and named arrays in an .npz file, read with no trust in it."""

import io
import json
import math
import os
import stat
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import ValidationError

from pgcore._base import core
from pgcore._base.files import PathLike, atomic_write
from pgcore.checkpoint import format_1
from pgcore.checkpoint.header import FORMAT, VERSION, Header
from pgcore.checkpoint.spaces import Arrays

MAX_HEADER_BYTES = 2**22
MAX_ARRAYS = 2**13
_HEADER = "header"
_NEVER_NEGATIVE = (
    "_count",
    "_variance",
    "_square",
    "_steps",
    "_batches",
    "_scale",
    "/age",
    "/passes",
)


class CheckpointError(ValueError):
    """A file cannot be loaded. The message names the file and the cause."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Reports whatever goes wrong while a file's content is interpreted as that file's fault."""
    try:
        yield
    except CheckpointError:
        raise
    except MemoryError as error:
        raise CheckpointError(f"{name} is too large: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) + ": " * bool(first["loc"])
        raise CheckpointError(f"{name} is corrupt: {where:.200}{first['msg']:.200}") from None
    except Exception as error:  # zipfile, json, NumPy and Gymnasium raise a dozen kinds
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error) or repr(error)
        raise CheckpointError(f"{name} is corrupt: {cause:.300}") from error


@dataclass(frozen=True)
class Archive:
    header: Header
    arrays: Arrays
    name: str = "the checkpoint"

    def save(self, path: PathLike) -> None:
        with atomic_write(path) as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        envelope = {"format": FORMAT, "version": VERSION, "arrays": list(self.arrays)}
        text = json.dumps(envelope | self.header.model_dump()).encode()
        if len(text) > MAX_HEADER_BYTES or len(self.arrays) >= MAX_ARRAYS:
            raise ValueError("the spaces have too many parts to be saved")
        members: dict[str, Any] = {_HEADER: np.frombuffer(text, np.uint8), **self.arrays}
        np.savez(file, **members)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise CheckpointError(f"{path} is a folder or a device, not an .npz file")
        with Path(path).open("rb") as file:
            return cls.read(file, os.fspath(path))

    @classmethod
    def read(cls, file: BinaryIO, name: str) -> Self:
        with blaming(name), _open_zip(file, name) as members:
            fields = _read_header(members, name)
            arrays = {key: _read_array(members, key, name) for key in _listed(members, fields)}
            if fields.pop("version") == 1:
                format_1.migrate(fields, arrays)
            return cls(Header.model_validate(fields), arrays, name)

    def corrupt(self, cause: str) -> CheckpointError:
        return CheckpointError(f"{self.name} is corrupt: {cause}")

    def take(
        self, key: str, dtype: DTypeLike, shape: tuple[int, ...], *, finite: bool = True
    ) -> NDArray[Any]:
        """The array `key`, which must be there, and be what the caller expects."""
        if key not in self.arrays:
            raise self.corrupt(f"it has no array {key}")
        array = self.arrays[key]
        if array.dtype != dtype or array.shape != shape:
            raise CheckpointError(
                f"{self.name} is corrupt or for another environment: {key} is {array.dtype} of "
                f"shape {array.shape}, not {np.dtype(dtype)} of shape {shape}"
            )
        if finite and not np.isfinite(array).all():
            raise self.corrupt(f"{key} has NaN or infinity")
        if key.endswith(_NEVER_NEGATIVE) and (array < 0).any():
            raise self.corrupt(f"{key} is negative")
        return array

    def take_like(self, part: str, like: Mapping[str, NDArray[Any]]) -> Arrays:
        return {key: self.take(f"{part}/{key}", a.dtype, a.shape) for key, a in like.items()}


def prefixed(part: str, state: Mapping[str, NDArray[Any]]) -> Arrays:
    return {f"{part}/{key}": array for key, array in state.items()}


def _open_zip(file: BinaryIO, name: str) -> zipfile.ZipFile:
    signature = file.read(4)
    size = file.seek(0, os.SEEK_END)
    if signature.startswith(b"\x80"):
        raise CheckpointError(f"{name} is a pickle, which could run code, not a pgcore file")
    if not b"PK\x03\x04".startswith(signature):
        raise CheckpointError(f"{name} is not a pgcore file: it is not an .npz archive")
    core.require_room(size)
    if not zipfile.is_zipfile(file):
        raise CheckpointError(f"{name} is cut off: it ends after {size} bytes, with no index")
    members = zipfile.ZipFile(file)
    entries = members.infolist()
    if f"{_HEADER}.npy" not in members.namelist():
        raise CheckpointError(f"{name} is not a pgcore file: it has no header")
    # So reading never takes more memory than the file has bytes.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise CheckpointError(f"{name} is compressed, which a pgcore file never is")
    declared = sum(max(entry.file_size, entry.compress_size) for entry in entries)
    if declared > size or len(entries) > MAX_ARRAYS:
        raise CheckpointError(
            f"{name} is corrupt or too large: it declares {len(entries)} arrays of {declared} "
            f"bytes, in a file of {size}"
        )
    return members


def _read_header(members: zipfile.ZipFile, name: str) -> dict[str, Any]:
    if members.getinfo(f"{_HEADER}.npy").file_size > MAX_HEADER_BYTES + 128:
        raise CheckpointError(f"{name} is too large: its header is over {MAX_HEADER_BYTES} bytes")
    fields = json.loads(_read_array(members, _HEADER, name).tobytes())
    if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
        raise CheckpointError(f"{name} is not a pgcore file: its header is another program's")
    version = fields["version"]
    if version > VERSION:
        raise CheckpointError(
            f"{name} is from a newer pgcore: its format is version {version}, and this one "
            f"reads up to {VERSION}; upgrade pgcore"
        )
    if version not in range(1, VERSION + 1):
        raise ValueError(f"there is no version {version}")
    return fields


def _listed(members: zipfile.ZipFile, fields: dict[str, Any]) -> Iterator[str]:
    """The arrays' names. A zip's index has no checksum, so the header repeats it."""
    stored = [name.removesuffix(".npy") for name in members.namelist()]
    stored.remove(_HEADER)
    yield from stored  # first, so that a pickle among them is called one
    if odd := set(stored) ^ set(fields.pop("arrays")):
        raise ValueError(f"the array {min(odd)} is missing, or does not belong")


def _read_array(members: zipfile.ZipFile, key: str, name: str) -> NDArray[Any]:
    data = members.read(f"{key}.npy")  # checks the CRC
    stream = io.BytesIO(data)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError(f"{key} is not in version 1.0 of the .npy format")
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise CheckpointError(f"{name} holds a pickled object ({key}), which could run code")
    if dtype.kind not in "fiub":
        raise ValueError(f"{key} holds {dtype}, not numbers")
    size = len(data) - stream.tell()
    if math.prod(shape) * dtype.itemsize != size:
        raise ValueError(f"{key} declares the shape {shape}, but has {size} bytes")
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if fortran else "C")
