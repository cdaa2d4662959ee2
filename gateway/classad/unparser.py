"""Writes a syntax tree back as text."""

from __future__ import annotations

from gateway.classad import tree
from gateway.classad.spelling import Style, spell, spell_list, spell_name, spell_record

_AS_WORDS = {"=?=": "is", "=!=": "isnt"}


def write(node: tree.Node, style: Style = Style.NEW) -> str:
    if isinstance(node, tree.Literal):
        return spell(node.value, style)
    if isinstance(node, tree.Reference):
        return node.prefix + spell_name(node.name)
    if isinstance(node, tree.Binary):
        first, rest = tree.chain(node)
        pieces = [write(first, style)]
        for op, operand in rest:
            pieces += (_AS_WORDS.get(op, op) if style is Style.LIBRARY else op, write(operand, style))
        return " ".join(pieces)
    if isinstance(node, tree.Group):
        return f"({write(node.inner, style)})"
    if isinstance(node, tree.Call):
        return f"{spell_name(node.name)}({','.join([write(item, style) for item in node.arguments])})"
    if isinstance(node, tree.Unary):
        return ("" if style is Style.NEW else " ") + node.op + write(node.operand, style)
    if isinstance(node, tree.Conditional):
        cases, last = tree.branches(node)
        pieces = [f"{write(condition, style)} ? {write(then, style)}" for condition, then in cases]
        return " : ".join([*pieces, write(last, style)])
    if isinstance(node, tree.Select):
        return f"{write(node.base, style)}.{spell_name(node.name)}"
    if isinstance(node, tree.Subscript):
        return f"{write(node.base, style)}[{write(node.key, style)}]"
    if isinstance(node, tree.ListOf):
        return spell_list([write(item, style) for item in node.items])
    return spell_record([(name, write(value, style)) for name, value in node.attributes], style)
