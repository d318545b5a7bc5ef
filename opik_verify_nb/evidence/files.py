"""Paths as users type them, and files that are written whole or not at all."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from opik_verify_nb.evidence.errors import VerifyError

LOCK_SECONDS = 20


def user_path(path: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. Unlike `Path.expanduser`, it leaves an unknown user as typed."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a `VerifyError`."""
    try:
        yield
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}."
        step = "Choose a folder that you can write to and that has room."
        raise VerifyError("unwritable", message, step) from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers of `path` waiting, so that each adds to what the last one wrote."""
    from filelock import SoftFileLock, Timeout

    target = Path(os.path.realpath(path))
    lock = target.with_name(f"{target.name}.lock")
    with writing(path):
        try:
            with SoftFileLock(lock, timeout=LOCK_SECONDS):
                yield
        except Timeout:
            message = f"Another process has been writing {path.name} for {LOCK_SECONDS} seconds."
            step = f"If none is running, delete {lock} and try again."
            raise VerifyError("unwritable", message, step) from None


def write_whole(path: Path, content: str | bytes | bytearray, overwrite: bool = True) -> Path:
    """Put `content` at `path` in one step, so that a failure leaves the earlier file as it was.

    Text is written as UTF-8. A file that is replaced keeps its mode, and a link stays a link.
    A pipe or a device, such as `/dev/stdout`, cannot be replaced and is written to.

    Raises:
        VerifyError: The path cannot be written, or holds a file and `overwrite` is false.
    """
    data = content.encode() if isinstance(content, str) else content
    with writing(path):
        if stream := _open_stream(path):
            with stream:
                stream.write(data)
            return path
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if not overwrite:
                _reserve(target, path)
            elif target.exists():
                # A rename needs only the folder's permission, so it would undo a write protection.
                if not os.access(target, os.W_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                shutil.copymode(target, draft)
            draft.replace(target)
    return path


def _open_stream(path: Path) -> BinaryIO | None:
    """The pipe, device or standard stream that `path` names, if it names one."""
    if not path.exists():
        return None
    for descriptor, printed in ((1, sys.stdout), (2, sys.stderr)):
        # Redirected output is a regular file, but it must continue where printing left off.
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                printed.flush()
                return os.fdopen(os.dup(descriptor), "wb")
    return None if path.is_file() and path.parent != Path("/dev/fd") else path.open("ab")


def _reserve(target: Path, shown: Path) -> None:
    """Take the name. Of two processes that try at once, the system refuses one."""
    try:
        target.touch(exist_ok=False)
    except FileExistsError:
        message = f"{shown} exists already."
        raise VerifyError("file_exists", message, "Pass `overwrite=True` to replace it.") from None
