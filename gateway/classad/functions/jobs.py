"""Functions of a job's arguments, environment and owner."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from gateway.classad import user_maps
from gateway.classad.functions.registry import Undefined, builtin
from gateway.classad.functions.string_lists import items_of
from gateway.classad.limits import Budget, spend
from gateway.classad.quoting import BLANKS, split_at_blanks, split_quoted
from gateway.classad.values import ERROR, UNDEFINED, fold

_NEEDS_QUOTES = re.compile(f"['{BLANKS}]+")


def _split(budget: Budget, text: str) -> list[str] | None:
    spend(budget, len(text) // 2)
    return split_quoted(text)


def _join(words: Iterable[str]) -> str:
    return " ".join(_NEEDS_QUOTES.sub(_quote, word) or "''" for word in words)


def _quote(run: re.Match[str]) -> str:
    return "'" + run[0].replace("'", "''") + "'"


@builtin("argsToList", str, int)
def arguments_to_list(budget: Budget, text: str, syntax: int = 2) -> Any:
    words = split_at_blanks(text) if syntax == 1 else _split(budget, text) if syntax == 2 else None
    return ERROR if words is None else words


@builtin("listToArgs", list, int)
def list_to_arguments(words: list[Any], syntax: int = 2) -> Any:
    if syntax not in (1, 2) or any(type(word) is not str for word in words):
        return ERROR
    if syntax == 2:
        return _join(words)
    return ERROR if set(BLANKS) & set("".join(words)) else " ".join(words).lstrip()


def _environment(settings: list[str]) -> Any:
    """Sorted by name; the last setting of a name counts. A $$() macro may stand for a whole setting."""
    if any(setting.startswith("=") or not ("=" in setting or "$$" in setting) for setting in settings):
        return ERROR
    by_name = {setting.partition("=")[0]: setting for setting in settings}
    return _join(by_name[name] for name in sorted(by_name))


@builtin("envV1ToV2", str, undefined=Undefined.WINS)
def environment_to_new_syntax(budget: Budget, text: str) -> Any:
    spend(budget, len(text) // 2)
    # The old syntax may start by showing its delimiter.
    delimiter = text[0] if text and text[0] in "!#$%&*+,-/:;<>?@^`|~" else ";"
    settings = (piece.lstrip(BLANKS) for piece in text.replace("\n", delimiter).split(delimiter))
    return _environment([setting for setting in settings if setting])


@builtin("mergeEnvironment")
def merge_environments(budget: Budget, *texts: Any) -> Any:
    settings = []
    for text in texts:
        words = _split(budget, text) if type(text) is str else [] if text is UNDEFINED else None
        if words is None:
            return ERROR
        settings += words
    return _environment(settings)


@builtin("userHome")
def user_home(budget: Budget, user: Any, default: Any = None) -> Any:
    import pwd

    fallback = default if type(default) is str and default else None
    if type(user) is not str:
        return fallback or (UNDEFINED if user is UNDEFINED else ERROR)
    spend(budget, 1000)  # It may ask a directory server.
    try:
        return pwd.getpwnam(user).pw_dir
    except (KeyError, ValueError):
        return fallback or UNDEFINED


@builtin("userMap")
def user_map(budget: Budget, name: Any, user: Any, preferred: Any = None, default: Any = UNDEFINED) -> Any:
    if name is ERROR or user is ERROR:
        return ERROR
    spend(budget, 1000)  # A map may have many patterns.
    found = user_maps.look_up(name, user) if type(name) is type(user) is str else None
    if found is None or preferred is None:
        return default if found is None else found
    items = items_of(budget, found, ",")
    wanted = [item for item in items if type(preferred) is str and fold(item) == fold(preferred)]
    return [*wanted, *items, default][0]
