"""Writes over a path, so that it gets all of the new contents or keeps the old.

A symbolic link is followed, and the file keeps its other names, its owner and its permissions.
"""

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        # A pipe or a device has no contents to lose, and must stay what it is.
        with path.open("wb") as file:
            yield file
        return
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    target = Path(os.path.realpath(path))
    partial = _beside(target, "partial")
    try:
        with _created(partial, is_private=old is not None) as file:
            yield file
        if old is None or (old.st_nlink == 1 and _took_attributes(partial, target, old)):
            os.replace(partial, target)
        else:
            _overwrite(target, partial)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.{suffix}")


@contextlib.contextmanager
def _created(path: Path, is_private: bool) -> Iterator[BinaryIO]:
    """A new file, which is on the disk when the block ends."""
    mode = 0o600 if is_private else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _took_attributes(new: Path, target: Path, old: os.stat_result) -> bool:
    try:
        own = new.stat()
        if (own.st_uid, own.st_gid) != (old.st_uid, old.st_gid):
            shutil.chown(new, old.st_uid, old.st_gid)
        # This also brings extended attributes, among them access lists, and the old times.
        shutil.copystat(target, new)
        os.utime(new)
    except OSError:
        return False
    return True


def _overwrite(target: Path, source: Path) -> None:
    """In place, since a rename would part the file from its other names, or from its owner."""
    backup = _beside(target, "old")
    try:
        with target.open("rb") as old, _created(backup, is_private=True) as file:
            shutil.copyfileobj(old, file)
    except BaseException:
        backup.unlink(missing_ok=True)
        raise
    try:
        _copy_into(target, source)
    except BaseException:
        try:
            _copy_into(target, backup)
        except OSError as error:
            cause = f"{error.strerror}. Its old contents are in {backup}"
            raise OSError(error.errno, cause) from error
        backup.unlink()
        raise
    backup.unlink()


def _copy_into(target: Path, source: Path) -> None:
    # Truncating last keeps the blocks that putting the old contents back would need.
    with source.open("rb") as new, target.open("r+b") as file:
        shutil.copyfileobj(new, file)
        file.flush()
        os.fsync(file.fileno())
        file.truncate()
