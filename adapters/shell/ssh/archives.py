"""Files travel as tar streams: any number in one request, a block at a time."""

import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from shlex import join, quote
from typing import IO, cast

from gateway.gahp.adapter import Unreachable

from ... import files
from .. import Delivery, NotYet, Parcel
from .session import BLOCK, Session

END = bytes(2 * tarfile.BLOCKSIZE)


class Upload:
    """Parcels are unpacked under other names, and get their own only if the last member has arrived."""

    def __init__(self, folder: str, parcels: Sequence[Parcel]) -> None:
        draft = f".{os.urandom(4).hex()}"
        self._members = [
            (
                _header(f"{parcel.name}{draft}/{name}", found),
                path,
                0 if stat.S_ISDIR(found.st_mode) else found.st_size,
            )
            for parcel in parcels
            for name, path, found in parcel.files
        ]
        whole = f"{parcels[0].name}{draft}.whole"
        self._last = tarfile.TarInfo(whole).tobuf(tarfile.GNU_FORMAT) + END
        length = sum(len(header) + size + -size % tarfile.BLOCKSIZE for header, _, size in self._members)
        self.script = f"""
            head -c {length + len(self._last)} | {{
                cd {quote(folder)} && tar -xof -; status=$?; cat >/dev/null; exit $status
            }} && cd {quote(folder)} && rm {whole} || exit
            for name in {" ".join(parcel.name for parcel in parcels)}; do mv $name{draft} $name || exit; done"""

    def blocks(self) -> Iterator[bytes]:
        pending = bytearray()
        for header, path, size in self._members:
            pending += header
            for block in _contents(path, size) if size else (b"",):
                pending += block
                if len(pending) >= BLOCK:
                    yield bytes(pending)
                    pending.clear()
            pending += bytes(-size % tarfile.BLOCKSIZE)
        yield bytes(pending) + self._last


def _header(name: str, found: os.stat_result) -> bytes:
    member = tarfile.TarInfo(name)
    member.mtime = int(found.st_mtime)
    if stat.S_ISDIR(found.st_mode):
        member.type, member.mode = tarfile.DIRTYPE, found.st_mode & 0o777 | 0o700
    else:
        member.size, member.mode = found.st_size, found.st_mode & 0o777 | 0o400
    return member.tobuf(tarfile.GNU_FORMAT, errors="surrogateescape")


def _contents(path: str, size: int) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while size and (block := file.read(min(size, BLOCK))):
                size -= len(block)
                yield block
    except OSError:
        pass
    if size:  # The next try sees the file as it is then.
        raise Unreachable(f"{path} changed while it was being sent")


def packing(paths: Sequence[str], condition: str = "") -> str:
    """A script that writes those of `paths` that exist. As here, links to files are followed."""
    kinds = condition or r"\( -type f -o -type d -o -type l -exec test -f {} \; \)"
    return f"""cd / || exit
        for path in {join(f"./{member_name(path)}" for path in paths)}; do
            [ ! -e "$path" ] || printf '%s\\0' "$path"
        done | xargs -0 sh -c '[ $# = 0 ] || find -H "$@" '{quote(kinds)}' -print0 || echo "cannot list" >&2' sh |
        tar -chf - --null --no-recursion -T -"""


def member_name(path: str) -> str:
    return os.path.normpath(path).lstrip("/")


def members(session: Session) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """What `packing` writes. If it is no archive, the script's own complaint will say why."""
    try:
        with tarfile.open(fileobj=cast(IO[bytes], session), mode="r|", bufsize=BLOCK // 8) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                yield member, archive.extractfile(member) if member.isfile() else None
    except tarfile.TarError:
        return


class Download:
    """The site chooses no path here: a member goes only to, or below, the destination that asked for it."""

    def __init__(self, deliveries: Sequence[Delivery]) -> None:
        self._deliveries = deliveries
        self.errors: list[OSError | None] = [NotYet()] * len(deliveries)
        self._wanted: dict[str, list[int]] = {}
        self._placed: dict[str, str] = {}
        for index, delivery in enumerate(deliveries):
            self._wanted.setdefault(member_name(delivery.source), []).append(index)

    def take(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        name = member_name(f"/{member.name}")
        # tar sends a file once, however many names it has or however often it is asked for.
        twin = self._placed.get(member_name(f"/{member.linkname}")) if member.islnk() else None
        for index, destination in self._destinations(name):
            delivery = self._deliveries[index]
            if destination == delivery.destination:
                if delivery.non_empty and member.isfile() and not member.size:
                    continue
                if isinstance(self.errors[index], NotYet):
                    self.errors[index] = None
            try:
                if member.isdir():
                    os.makedirs(destination, exist_ok=True)
                elif content:
                    source, content = content, None
                    _write(source, destination, member)
                    twin = self._placed[name] = destination
                elif twin and os.path.isfile(twin):
                    with open(twin, "rb") as copy:
                        _write(copy, destination, member)
                else:
                    raise Twin(f"/{name} did not arrive")
            except OSError as error:
                self.errors[index] = error

    def _destinations(self, name: str) -> Iterator[tuple[int, str]]:
        source = name
        while source:
            for index in self._wanted.get(source, ()):
                yield index, self._deliveries[index].destination + name[len(source) :]
            source = source.rpartition("/")[0]


class Twin(OSError):
    """The content went to another delivery, which failed. Asked for alone, it will come."""


def _write(content: IO[bytes], destination: str, member: tarfile.TarInfo) -> None:
    files.save(content, destination, os.fsencode(member.name), member.mode & 0o777)
