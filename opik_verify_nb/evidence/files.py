"""Paths as users type them, and files that are written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from opik_verify_nb.evidence.errors import VerifyError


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


def write_whole(path: Path, content: bytes | bytearray) -> Path:
    """Put `content` at `path` in one step, so that a failure leaves the earlier file as it was."""
    target = path.resolve()
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    return path
