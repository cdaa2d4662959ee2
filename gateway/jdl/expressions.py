"""JDL's expressions, such as Requirements and Rank, as they are written in a job ad."""

from collections.abc import Callable
from typing import Any

from gateway.classad import Expr, ParseError, parse, parse_old, unparse_old
from gateway.classad.functions import find
from gateway.classad.tree import Binary, Call, Group, Literal, Node, Reference, Select, chain
from gateway.jdl.reader import Section
from gateway.jobs.glue import GLUE

_GLUE_OF_A_SLOT = {each.name.lower(): each.of_slot for each in GLUE if each.of_slot}


def translated(section: Section, name: str, in_pool: bool, warn: Callable[[str, str], None]) -> str:
    """The attribute's expression in old syntax."""

    def of_the_resource(attribute: str) -> Node:
        reference = Reference(attribute, "target", "TARGET.")
        if in_pool and attribute.lower() in _GLUE_OF_A_SLOT:
            return Group(Binary("?:", reference, parse(_GLUE_OF_A_SLOT[attribute.lower()]).tree))
        if in_pool and attribute.lower().startswith("glue"):
            warn(name, f"the pool's slots have no {attribute}, unless their configuration adds it.")
        return reference

    def rewritten(node: Any) -> Any:
        match node:
            case Literal(str(text)):
                return Literal(section.filled(text))
            case Literal() | Reference() | str():
                return node
            case Select(Reference(scope, None), attribute) if scope.lower() == "other":
                return of_the_resource(attribute)
            case Select(Reference(scope, None), attribute) if scope.lower() == "root":
                if section.root is section or not section.root.has(attribute):
                    raise section.error(name, f"root.{attribute} is not defined outside this node.")
                return Group(parse_old(translated(section.root, attribute, in_pool, warn)).tree)
            case Select(Reference(scope, None), attribute) if scope.lower() == "reservationparameters":
                return Literal(section.nested(scope, scope).integer(attribute) if section.has(scope) else 0)
            case Call(function, _) if not find(function):
                raise section.error(name, f"there is no function {function}().")
            case Call(function, (items, Literal(str()) as item)) if function.lower() == "member":
                return Call(function, rewritten((item, items)))  # DataGrid put the list first.
            case Binary():
                first, rest = chain(node)
                result = rewritten(first)
                for op, operand in rest:
                    result = Binary(op, result, rewritten(operand))
                return result
        parts = [rewritten(part) for part in node]
        return tuple(parts) if type(node) is tuple else type(node)(*parts)

    try:
        expr = Expr.from_tree(rewritten(section.tree(name)))
        text = unparse_old(expr)
        if "\n" not in text and "\r" not in text and parse_old(text) == expr:
            return text
    except (ParseError, RecursionError):
        pass
    raise section.error(name, "this is nested too deeply, or a string has a line break or a final backslash.")
