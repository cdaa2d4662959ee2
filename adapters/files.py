"""Putting a job's output in place on this machine, whole or not at all."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from typing import IO

from gateway.gahp.adapter import progress

BLOCK = 1 << 18


def is_device(path: str) -> bool:
    """Such as /dev/null, which must be written and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def replacing(destination: str, key: bytes) -> Iterator[str]:
    """The name of a draft, which becomes `destination` if the block succeeds.

    One `key` always gives one name, so the next try overwrites what a killed adapter has left.
    """
    folder = os.path.dirname(destination)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".gw-{hashlib.sha256(key).hexdigest()[:12]}")
    try:
        yield draft
        os.replace(draft, destination)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def save(content: IO[bytes], destination: str, key: bytes, mode: int | None = None) -> None:
    destination = os.path.realpath(destination)
    if is_device(destination):
        copy(content, destination)
        return
    with replacing(destination, key) as draft:
        copy(content, draft)
        if mode is not None:
            os.chmod(draft, mode)


def copy(content: IO[bytes], path: str) -> None:
    with open(path, "wb") as file:
        while block := content.read(BLOCK):
            file.write(block)
            progress()
        file.flush()
        if not is_device(path) and file.tell():
            os.fsync(file.fileno())
