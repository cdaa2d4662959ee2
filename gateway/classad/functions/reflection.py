"""Functions that look at expressions, or evaluate them somewhere else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from gateway.classad.ad import ClassAd, written
from gateway.classad.expr import Code, Expr, parse
from gateway.classad.functions.conversions import to_string
from gateway.classad.functions.patterns import any_has_text
from gateway.classad.functions.registry import form
from gateway.classad.limits import Budget, spend
from gateway.classad.operators import truth
from gateway.classad.scopes import Matched, Placed, holder, look_up, outermost, sees_target, value_of
from gateway.classad.spelling import Style
from gateway.classad.tree import Node, Reference, Select, children
from gateway.classad.unparser import write
from gateway.classad.values import ERROR, UNDEFINED, ParseError

_STEPS_TO_PARSE_A_CHARACTER = 4


@form("eval", 1, 1)
def evaluate(nodes: Sequence[Node], arguments: Sequence[Code]) -> Code:
    def run(my: Any, target: Any, budget: Budget) -> Any:
        text = to_string(budget, arguments[0](my, target, budget))
        if type(text) is not str:
            return ERROR
        spend(budget, (10 + len(text)) * _STEPS_TO_PARSE_A_CHARACTER)
        try:
            expr = parse(text)
        except ParseError:
            return ERROR
        return value_of(expr, my, target, budget)

    return run


@form("unparse", 1, 1)
def unparse(nodes: Sequence[Node], arguments: Sequence[Code]) -> Code:
    node = nodes[0]

    def run(my: Any, target: Any, budget: Budget) -> Any:
        if not isinstance(node, (Reference, Select)):
            return ERROR
        if my is None or isinstance(node, Select) or node.scope or node.name not in my:
            return ""
        text = written(my[node.name], Style.LIBRARY)
        spend(budget, len(text))
        return text

    return run


class _Attribute(NamedTuple):
    """What a name stands for, and the ads in which that is evaluated."""

    value: Any
    my: Any
    target: Any


def _base(node: Reference | Select) -> Node | None:
    """What stands before the dot."""
    if isinstance(node, Select):
        return node.base
    return Reference(node.prefix[:-1]) if node.scope in ("my", "target") else None


def _start(node: Reference | Select, my: Any, target: Any, budget: Budget) -> Any:
    """The ad in which the search for `node`'s name begins, or the value that stands where an ad should."""
    if (base := _base(node)) is not None:
        return value_of(Expr.from_tree(base), my, target, budget)
    ad = outermost(my) if isinstance(node, Reference) and node.scope else my
    return Placed(ClassAd(), None, target) if ad is None else Placed(ad, ad._outer, target)


def _seek(name: str, start: Placed, budget: Budget) -> _Attribute | None:
    key, target = name.lower(), start._target
    if (ad := holder(key, start)) is not None:
        return _Attribute(ad.get(name), ad, target)
    implicit = look_up(key, start, target, budget)
    return None if implicit is UNDEFINED else _Attribute(implicit, start, target)


def _named(node: Node, my: Any, target: Any, budget: Budget) -> _Attribute | None:
    if not isinstance(node, (Reference, Select)):
        return None
    start = _start(node, my, target, budget)
    if type(start) is not Placed:
        return None
    found = _seek(node.name, start, budget)
    bare = isinstance(node, Reference) and not node.scope
    if found is None and bare and target is not None and sees_target(my):
        return _seek(node.name, Placed(target, None, my), budget)
    return found


@form("unresolved", 1, 2)
def unresolved(nodes: Sequence[Node], arguments: Sequence[Code]) -> Code:
    node = nodes[0]

    def run(my: Any, target: Any, budget: Budget) -> Any:
        if not isinstance(node, (Reference, Select)):
            return ERROR
        attribute = _named(node, my, target, budget)
        if attribute is None:
            return UNDEFINED
        names = _missing(budget, attribute)
        if len(arguments) == 1:
            return ",".join(names)
        pattern = arguments[1](my, target, budget)
        return any_has_text(budget, pattern, names) if type(pattern) is str else ERROR

    return run


def _missing(budget: Budget, attribute: _Attribute) -> list[str]:
    """The names that `attribute` needs, directly or not, and that are not where it looks for them."""
    missing: dict[str, str] = {}
    followed, pending = set(), [attribute]
    while pending:
        spend(budget, 4)
        node, my, target = pending.pop()
        if isinstance(node, Expr):
            if (node, id(my._values)) not in followed:
                followed.add((node, id(my._values)))
                pending.append(_Attribute(node.tree, my, target))
        elif isinstance(node, ClassAd):
            pending += (_Attribute(node.get(name), my, target) for name in node)
        elif isinstance(node, (Reference, Select)):
            start = _start(node, my, target, budget)
            if start is UNDEFINED:
                name = write(node, Style.LIBRARY)
                missing.setdefault(name.lower(), name[7:] if name.lower().startswith("target.") else name)
            elif type(start) is not Placed:
                return []
            elif found := _seek(node.name, start, budget):
                pending.append(found)
            else:
                missing.setdefault(node.name.lower(), node.name)
        elif isinstance(node, get_args(Node)):
            pending += (_Attribute(child, my, target) for child in reversed(children(node)))
    return [missing[key] for key in sorted(missing)]


def _in_each_context(nodes: Sequence[Node], arguments: Sequence[Code]) -> Code:
    as_written = Expr.from_tree(nodes[0])

    def run(my: Any, target: Any, budget: Budget) -> Any:
        contexts = arguments[1](my, target, budget)
        if not isinstance(contexts, list):
            return UNDEFINED if contexts is UNDEFINED else ERROR
        # A name that is known here stands for its expression, which is how a job says what GPU it needs.
        named = _named(nodes[0], my, target, budget)
        return [_in_context(named.value if named else as_written, ad, budget) for ad in contexts]

    return run


def _in_context(expr: Any, ad: Any, budget: Budget) -> Any:
    if type(ad) is not Placed:
        return ad if ad is UNDEFINED else ERROR
    scope = Matched(ad, ad._outer, ad._target) if sees_target(ad._outer) else ad
    return value_of(expr, scope, ad._target, budget)


form("evalInEachContext", 2, 2)(_in_each_context)


@form("countMatches", 2, 2)
def count_matches(nodes: Sequence[Node], arguments: Sequence[Code]) -> Code:
    each = _in_each_context(nodes, arguments)

    def run(my: Any, target: Any, budget: Budget) -> Any:
        results = each(my, target, budget)
        if not isinstance(results, list):
            return 0 if results is UNDEFINED else ERROR
        return sum(truth(result) is True for result in results)

    return run
