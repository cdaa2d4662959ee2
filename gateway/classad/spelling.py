"""How single values are written, in each style."""

from __future__ import annotations

import time
from enum import Enum

from gateway.classad.values import (
    INFINITY,
    AbsTime,
    RelTime,
    Special,
    is_attribute_name,
    is_unicode,
    to_octets,
)


class Style(Enum):
    NEW = "new syntax that loses nothing"
    OLD = "old syntax, as condor_q -long prints it"
    LIBRARY = "new syntax, as HTCondor's string() and unparse() give it"


_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), *range(127, 256))}
_ESCAPES.update({ord(character): "\\" + letter for character, letter in zip("\a\b\f\n\r\t\v\\", "abfnrtv\\")})
_ASCII_ESCAPES = {code: escape for code, escape in _ESCAPES.items() if code < 128}


def spell(value: object, style: Style) -> str:
    if isinstance(value, str):
        return _quote(value, '"', style)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, Special)):
        return str(value)
    if isinstance(value, float):
        return _real(value, style)
    if isinstance(value, AbsTime):
        return f"absTime({value.seconds},{value.offset})"
    if isinstance(value, RelTime):
        return f"relTime({_real(float(value.seconds), Style.NEW)})"
    raise TypeError(f"a ClassAd cannot hold a value of type {type(value).__name__}")


def spell_name(name: str) -> str:
    return name if is_attribute_name(name) else _quote(name, "'", Style.NEW)


def spell_list(items: list[str]) -> str:
    return "{ " + ",".join(items) + " }"


def spell_record(attributes: list[tuple[str, str]], style: Style = Style.NEW) -> str:
    if style is Style.LIBRARY:
        attributes = sorted(attributes, key=lambda pair: (len(pair[0]), pair[0].lower()))
    return "[ " + "; ".join(f"{spell_name(name)} = {text}" for name, text in attributes) + " ]"


def _quote(text: str, quote: str, style: Style) -> str:
    if style is Style.NEW and is_unicode(text):
        text = text.translate(_ASCII_ESCAPES)
    elif style is not Style.OLD:
        text = to_octets(text).translate(_ESCAPES)
    return quote + text.replace(quote, "\\" + quote) + quote


def _real(number: float, style: Style) -> str:
    if not -INFINITY < number < INFINITY:
        return 'real("INF")' if number > 0 else 'real("-INF")' if number < 0 else 'real("NaN")'
    if style is Style.NEW or number == 0:
        return repr(number)
    if style is Style.LIBRARY:
        return f"{number:.15E}"
    text = f"{number:.16G}"
    return text if "." in text or "E" in text else text + ".0"


def spell_instant(instant: AbsTime) -> str:
    local = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(instant.seconds + instant.offset))
    hours, minutes = divmod(abs(instant.offset) // 60, 60)
    return f"{local}{'-' if instant.offset < 0 else '+'}{hours:02}:{minutes:02}"
