"""Files and folders as one stream, which is a tar archive.

The receiver trusts nothing in it: no absolute name, no `..`, no device, no set-user-id bit, and no link that
leads out of the top-level folder that holds it. No file takes its name until the whole stream has arrived.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from gateway.errors import GatewayError
from gateway.transfer.channel import CHUNK

MOST_ENTRIES = 1_000_000
LONGEST_HEADER = 1 << 16


class TransferError(GatewayError):
    """A file could not be read or written, or the stream asks for what is not allowed."""

    def __init__(self, problem: str, number: int | None = 0) -> None:
        super().__init__(problem)
        self.errno = number or 0


class Entry(NamedTuple):
    path: str  # A file or a folder here,
    name: str  # and the relative name that it travels under. Empty for only the contents of a folder.


def entries(folder: str, names: Iterable[str], keep_paths: bool = False) -> list[Entry]:
    """A list as in `transfer_input_files`: each goes under its last name, and `dir/` means what is in dir."""
    found = []
    for name in names:
        kept = os.path.normpath(name)
        if not keep_paths or os.path.isabs(name) or kept.split("/")[0] == "..":
            kept = os.path.basename(name)
        found.append(Entry(os.path.join(folder, name), "" if kept in (".", "..") else kept))
    return found


def pack(wanted: Iterable[Entry], stream: IO[bytes], limit: int | None = None) -> int:
    """Returns the bytes of content, which may be at most `limit`."""
    total = 0
    for entry in wanted:
        for path, member in _members(entry.path, entry.name, ()):
            total = _within(limit, total + member.size)
            stream.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))
            if member.isreg():
                _send_content(path, member.size, stream)
    stream.write(bytes(2 * tarfile.BLOCKSIZE))
    return total


def _send_content(path: str, size: int, stream: IO[bytes]) -> None:
    with _blaming("read", path), open(path, "rb") as file:
        left = size
        while left:
            if not (piece := file.read(min(left, CHUNK))):
                raise TransferError(f"cannot read {path}: it shrank while it was being sent")
            stream.write(piece)
            left -= len(piece)
    stream.write(bytes(-size % tarfile.BLOCKSIZE))


def _members(path: str, name: str, above: tuple[str, ...]) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """A link that stays in its top-level folder travels as a link; any other, as what it leads to."""
    member = tarfile.TarInfo(name)
    with _blaming("read", path):
        if above and os.path.islink(path) and _stays_inside(name, target := os.readlink(path)):
            member.type, member.linkname = tarfile.SYMTYPE, target
            yield path, member
            return
        status = os.stat(path)
        inside = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if inside is not None:
        if (real := os.path.realpath(path)) in above:
            raise TransferError(f"cannot send {path}: it is a link to a folder that holds it", errno.ELOOP)
        if name:
            member.type = tarfile.DIRTYPE
            yield path, member
        for each in inside:
            yield from _members(os.path.join(path, each), os.path.join(name, each), (*above, real))
    elif stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        yield path, member
    elif not above:  # Sockets and pipes inside a folder are left behind.
        raise TransferError(f"cannot send {path}: it is neither a file nor a folder", errno.EINVAL)


def _stays_inside(name: str, target: str) -> bool:
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    # After another link, `..` could lead anywhere, so it may come only at the start.
    return not os.path.isabs(target) and ".." not in parts[climbs:] and climbs < name.count("/")


def unpack(
    stream: IO[bytes],
    place: str | Callable[[str], str],
    limit: int | None = None,
    durable: bool = False,
    sender: str = "",
) -> int:
    """Into the folder `place`, or wherever that function says for each name. Returns the bytes of content.

    With `durable`, everything is on disk when this returns. A `sender` has one stream that counts, so its
    latest also clears away the drafts of an earlier one, whose receiver was killed.
    """
    arrival = _Arrival(place if callable(place) else lambda name: os.path.join(place, name), durable, sender)
    total = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_Member, encoding="utf-8") as archive:
            for count, member in enumerate(archive, 1):
                if count > MOST_ENTRIES:
                    raise TransferError(
                        f"more than {MOST_ENTRIES} files; put them in an archive", errno.EFBIG
                    )
                total = _within(limit, total + member.size)
                arrival.take(member, archive)
        # tarfile takes a stream that stops between two files for a whole one.
        if archive.fileobj.tell() != archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it was cut short")
        while stream.read(CHUNK):  # Its sender may yet take it back.
            pass
        arrival.commit()
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise TransferError(f"the stream of files is damaged: {error}") from None
    finally:
        arrival.discard()
    return total


class _Member(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> _Member:
        member = super().frombuf(buf, encoding, errors)
        if member.size < 0 or (not member.isreg() and member.size > LONGEST_HEADER):
            raise TransferError("the stream of files is damaged: a header has an impossible size")
        return member


class _Arrival:
    def __init__(self, place: Callable[[str], str], durable: bool, sender: str) -> None:
        self._place, self._durable, self._sender = place, durable, sender or os.urandom(8).hex()
        self._stale: list[str] = []
        self._drafts: list[tuple[str, str]] = []
        self._links: list[tuple[str, str]] = []
        self._folders: set[str] = set()

    def take(self, member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        name = member.name
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
            raise TransferError(f"refused the file name {name[:200]!r}: it must be relative, with no `..`")
        path = self._place(name)
        with _blaming("write", path):
            if member.isdir():
                os.makedirs(path, member.mode & 0o777 | 0o700, exist_ok=True)
                self._folders.add(os.path.dirname(path))
            elif member.issym() and _stays_inside(name, member.linkname):
                self._links.append((name, member.linkname))
            elif member.isreg() and not member.issparse() and (content := archive.extractfile(member)):
                self._write(os.path.realpath(path), member, content)
            else:
                what = f"a link to {member.linkname[:200]!r}" if member.linkname else "not a plain file"
                raise TransferError(f"refused {name[:200]!r}: it is {what}")

    def _write(self, path: str, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        if os.path.exists(path) and not os.path.isfile(path):  # Such as /dev/null, which must stay.
            with open(path, "wb") as device:
                shutil.copyfileobj(content, device, CHUNK)
            return
        descriptor = os.open(self._draft(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode & 0o777)
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(content, file, CHUNK)
            file.flush()
            if self._durable:
                os.fsync(descriptor)

    def _draft(self, path: str) -> str:
        folder = os.path.dirname(path)
        if folder not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        digest = hashlib.sha256(os.fsencode(f"{self._sender} {path}")).hexdigest()
        draft = first = os.path.join(folder, f".gw-{digest[:16]}")
        numbers = itertools.count(1)
        while os.path.lexists(draft):  # Its writer may only be slow, so the name is not ours to take.
            self._stale.append(draft)
            draft = f"{first}-{next(numbers)}"
        self._drafts.append((draft, path))
        return draft

    def commit(self) -> None:
        for name, target in self._links:
            path, top = self._place(name), os.path.realpath(self._place(name.partition("/")[0]))
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            # Links that were there before may have put it nearer the top than its name says.
            if not (path.startswith(f"{top}/") and _stays_inside(f"top{path[len(top) :]}", target)):
                raise TransferError(f"refused {name[:200]!r}: it is a link to {target[:200]!r}")
            with _blaming("write", path):
                os.symlink(target, self._draft(path))
        for draft, path in self._drafts:
            with _blaming("write", path):
                os.replace(draft, path)
        self._drafts = [(draft, "") for draft in self._stale]  # To be discarded.
        for folder in self._folders if self._durable else ():
            sync_folder(folder)

    def discard(self) -> None:
        for draft, _ in self._drafts:
            with contextlib.suppress(OSError):
                os.unlink(draft)


def sync_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # Some file systems cannot, and need not.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _within(limit: int | None, total: int) -> int:
    if limit is not None and total > limit:
        raise TransferError(f"the files are over the limit of {limit / 2**20:g} MB", errno.EFBIG)
    return total


@contextlib.contextmanager
def _blaming(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransferError(f"cannot {action} {path}: {error.strerror or error}", error.errno) from None
