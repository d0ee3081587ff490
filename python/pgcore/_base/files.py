"""Writing files so that no crash, full disk or second process spoils them."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an error."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device, not a file")
    draft = target.with_name(f".{target.name[:48]}.{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def lock(file: BinaryIO) -> None:
    """Keeps other processes out until `file` is closed."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"another process is still writing {file.name}") from None
        except OSError:  # some cluster file systems have no locks
            pass


def claim_folder(folder: Path, marker: str) -> bool:
    """Takes a new or empty folder by making `marker` in it, which only one process can do."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
