from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from gateway.classad import (
    ERROR,
    UNDEFINED,
    ClassAd,
    ParseError,
    check_wire,
    format_json,
    format_long,
    parse,
    parse_ad,
    parse_ads,
    parse_old,
    unparse,
)
from gateway.classad.functions import FUNCTIONS, find
from gateway.classad.limits import MAX_NESTING, MAX_TEXT
from gateway.cli.main import main
from tests.classad.generate import MY, TARGET, expression

AD = parse_ad(
    r'[A = 1; b = "q\"\\x é"; C = A + TARGET.x; D = {1, "s", [e = 2.5]}; U = undefined; F = "/Expr(1)/"]'
)
SCRAPS = [*"()[]{}\"'\\=,:;.?-e0 \n\0\u201c\udcff", "/*", "//", "\\u", "\\777", "9" * 30, "1e999", "\\/Expr("]


def every_function():
    find("load them all")
    return [(name, function.fewest, function.most) for name, function in sorted(FUNCTIONS.items())]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max({1.5, 2})", "2.0"),
        ("min({1, 2.5})", "1.0"),
        ("max({true, 0})", "1"),
        ("9223372036854775807 + 1", "-9223372036854775808"),
        ('replaceAll("b*", "ab", "x")', "error"),
        ('replaceAll("(?=b)", "abc", "-")', '"a-bc"'),
        ("[ad = [x = gone + n]; n = 1; u = unresolved(ad.x)].u", '"gone"'),
        ('formatTime([], "%a %F")', '"Sun 1900-01-00"'),
        ("string([Month = 1; Day = 2; Year = 3])", '"[ Day = 2; Year = 3; Month = 1 ]"'),
        ('regexpMember("(", {"a"})', "false"),
        ("[l = {n}; n = 4; r = [n = 2; total = sum(l) + l[0]].total].r", "6"),
        # HTCondor answers these otherwise.
        ("pow(-2, 3)", "-8"),
        ('stringListMax("-3, -2")', "-2"),
        ('stringList_regexpMember("a", "")', "false"),
    ],
)
def test_values(text, expected):
    assert unparse(parse(text).evaluate()) == expected


def test_a_backslash_escapes_only_in_new_syntax():
    assert parse(r'"a\tb"').evaluate() == "a\tb"
    assert parse_old(r'"a\tb\"c"').evaluate() == r'a\tb"c'


@pytest.mark.parametrize("write", [str, format_long, lambda ad: "".join(format_json([ad]))])
def test_each_format_reads_back(write):
    assert parse_ad(write(AD)) == AD
    assert parse_ads("\ufeff" + "\n".join([write(AD)] * 2).replace("\n", "\r\n")) == [AD, AD]


def test_the_wire_form_reads_back():
    check_wire(AD.to_wire())
    assert ClassAd.from_wire(AD.to_wire()) == AD


@pytest.mark.parametrize(
    "wire", [[], {"a b": 1}, {"a": 2**63}, {"a": "\0"}, {"a": {"expr": "1 +"}}, {"a": [1]}]
)
def test_bad_wire_forms(wire):
    with pytest.raises(ParseError):
        check_wire(wire)


def test_a_string_cannot_pose_as_another_attribute():
    assert list(parse_ad(format_long(ClassAd({"Note": 'x"\nOwner = "root'})))) == ["Note"]


def test_a_child_reads_its_parent_and_never_writes_it():
    parent = parse_ad("[A = 1; Twice = a * 2]")
    child = ClassAd({"a": 5}, parent)
    assert child.evaluate("TWICE") == 10
    del child["Twice"]
    assert (child.evaluate("Twice"), parent.evaluate("Twice")) == (UNDEFINED, 2)


def test_what_an_expression_reads():
    ad = parse_ad("[Age = time() - QDate; Big = TARGET.Memory > Size]")
    assert ad.references(parse("Big")) == {"big", "memory", "size"}
    assert (ad.reads_clock(parse("Age > 5")), ad.reads_clock(parse("Big"))) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a == \u201cx\u201d", "typographic quote"),
        ("(" * (MAX_NESTING + 1) + "1" + ")" * (MAX_NESTING + 1), "nested"),
        ("!" * 100_000 + "1", "nested"),
        ('"' + "x" * MAX_TEXT + '"', "long"),
    ],
    ids=lambda text: text[:10],
)
def test_refusals(text, message):
    with pytest.raises(ParseError, match=message):
        parse(text)


@pytest.mark.parametrize(
    "ad",
    [
        "[a0 = a1; a1 = a0]",
        '[a0 = isError(a1); a1 = eval("a1")]',
        "[" + "".join(f"a{n} = a{n + 1} + a{n + 1};" for n in range(80)) + "a80 = 1]",
        "[" + "".join(f"a{n} = strcat(a{n + 1}, a{n + 1});" for n in range(80)) + 'a80 = "xxxxxxxx"]',
    ],
    ids=["circle", "eval", "steps", "text"],
)
def test_endless_evaluations_are_errors(ad):
    assert parse_ad(ad).evaluate("a0") is ERROR


def test_a_pattern_that_backtracks_for_ever_ends():
    assert parse(f'regexp("^(a+)+$", "{"a" * 200}b")').evaluate() in (False, ERROR)


def test_a_long_flat_chain_is_not_nesting():
    assert parse(" || ".join(f"x == {n}" for n in range(5000))).evaluate(ClassAd({"x": 4999})) is True


def test_random_expressions_evaluate_and_print_as_they_parse():
    random, functions, ads = Random(1), every_function(), (parse_ad(MY), parse_ad(TARGET))
    for _ in range(2500):
        expr = parse(expression(random, functions, 3))
        assert parse(str(expr)) == expr
        parse(unparse(expr.evaluate(*ads)))


def test_damaged_text_parses_or_is_refused():
    random, functions = Random(2), every_function()
    ads = [str(AD), format_long(AD), "".join(format_json([AD]))]
    for _ in range(2500):
        read = random.choice([parse, parse_old, parse_ads])
        text = random.choice(ads) if read is parse_ads else expression(random, functions, 2)
        for _ in range(random.randint(1, 3)):
            place = random.randrange(len(text) + 1)
            text = text[:place] + random.choice(SCRAPS) + text[place + random.randrange(2) :]
        with suppress(ParseError):
            found = read(text)
            for each in found if read is parse_ads else [ClassAd({"a": found})]:
                assert parse_ad(str(each)).keys() == each.keys()
                [each.evaluate(name) for name in each]


def test_random_patterns():
    random = Random(3)
    pieces = [
        *"ab.^$|*+?()[]{}\\-,1",
        "(?:",
        "(?i)",
        "(?=",
        "(?<=",
        "\\1",
        "\\b",
        "\\d",
        "{2,}",
        "[[:alpha:]]",
    ]
    for _ in range(3000):
        ad = ClassAd({"p": "".join(random.choices(pieces, k=random.randint(1, 7)))})
        assert parse('regexp(p, "aab1 b")').evaluate(ad) in (True, False, ERROR)


def test_the_command(tmp_path, capsys):
    (tmp_path / "slot.ad").write_text("Memory = 4096\n")
    ads = ["-my", "[Want = 1024]", "-target", str(tmp_path / "slot.ad")]
    assert main(["classad", "eval", "Memory / Want", "Nothing", *ads]) == 0
    assert main(["classad", "eval", "1 +"]) == 1
    output = capsys.readouterr()
    assert (output.out, "bad expression" in output.err) == ("4\nundefined\n", True)


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs/classads.md").read_text().lower()
    assert [name for name, _, _ in every_function() if f"`{name}`" not in manual] == []
