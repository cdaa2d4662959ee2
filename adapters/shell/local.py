"""The shell of this machine."""

import contextlib
import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gateway.gahp.adapter import Unreachable, progress

from .. import files
from . import Delivery, NotYet, Result, Shell, whole

# All that commands, and so jobs, inherit from us. The rest is an accident of how we were started.
INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_*",
    "TZ",
    "LD_LIBRARY_PATH",
    "KRB5CCNAME",
)


class LocalShell(Shell):
    shares_files = True
    search_path = "the PATH with which the gateway starts"

    def __init__(self, also_inherited: Iterable[str] = ()) -> None:
        patterns = (*INHERITED, *also_inherited)
        self._environment = {
            name: value for name, value in os.environ.items() if any(fnmatchcase(name, p) for p in patterns)
        }

    def run(self, script: str) -> Result:
        text = os.fsencode(whole(script))
        done = subprocess.run(["/bin/sh"], input=text, capture_output=True, env=self._environment, cwd="/")
        return Result(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise Unreachable(f"cannot read {folder}: {error.strerror}") from None

    def sizes(self, folder: str) -> dict[str, int]:
        found = {}
        for name in self.names(folder):
            with contextlib.suppress(OSError):
                if size := os.stat(f"{folder}/{name}").st_size:
                    found[name] = size
        return found

    def read(self, paths: Sequence[str], most: int) -> dict[str, bytes]:
        found = {}
        for path in paths:
            with contextlib.suppress(OSError), open(path, "rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - most, 0))
                found[path] = file.read()
        return found

    def command(self, script: str, terminal: bool) -> list[str]:
        kept = [f"{name}={value}" for name, value in self._environment.items()]
        return ["env", "-i", *kept, "/bin/sh", "-c", script]

    def deliver(self, deliveries: Sequence[Delivery]) -> list[OSError | None]:
        return [_try(delivery) for delivery in deliveries]


def _try(delivery: Delivery) -> OSError | None:
    source, destination, non_empty = delivery
    try:
        if not os.path.exists(source) or (
            non_empty and os.path.isfile(source) and not os.stat(source).st_size
        ):
            return NotYet()
        if source != destination:
            _place(source, os.path.realpath(destination))
    except OSError as error:
        return error
    return None


def _place(source: str, destination: str) -> None:
    progress()
    if os.path.isdir(source):
        os.makedirs(destination, exist_ok=True)
        for entry in os.scandir(source):
            if entry.is_file() or entry.is_dir(follow_symlinks=False):
                _place(entry.path, os.path.realpath(os.path.join(destination, entry.name)))
    elif not stat.S_ISREG(os.stat(source).st_mode):
        raise OSError(f"{source} is neither a plain file nor a folder")
    elif files.is_device(destination):
        _copy(source, destination)
    elif not (os.path.exists(destination) and os.path.samefile(source, destination)):
        with files.replacing(destination, os.fsencode(source)) as draft:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)  # One that was left may be a link to the source, and must not be written.
            if os.path.islink(source) or not _linked(source, draft):
                _copy(source, draft)
                shutil.copymode(source, draft)


def _copy(source: str, destination: str) -> None:
    with open(source, "rb") as content:
        files.copy(content, destination)


def _linked(source: str, name: str) -> bool:
    try:
        os.link(source, name)
    except OSError:
        return False
    return True
