import pytest

from gateway.cli.options import Flag, Given, Usage, UsageError, parse, seconds_in

FLAGS = ["long|l", "limit N", "format FORMAT EXPR", "autoformat|af EXPR...", "cause [TEXT]"]
USAGE = Usage("Try", "", [Flag(spec, "") for spec in FLAGS])


@pytest.mark.parametrize(
    ("line", "flags", "words"),
    [
        ("-l --long -LO a", [("long", "", [])] * 3, ["a"]),
        ("-li -3 --limit=4", [("limit", "", ["-3"]), ("limit", "", ["4"])], []),
        ("a -af:jh A -1 -l b", [("autoformat", "jh", ["A", "-1"]), ("long", "", [])], ["a", "b"]),
        ("-af A -- -l", [("autoformat", "", ["A"])], ["-l"]),
        ("-f -%d A", [("format", "", ["-%d", "A"])], []),
        ("-c -c why", [("cause", "", []), ("cause", "", ["why"])], []),
        ("- -5 +5", [], ["-", "-5", "+5"]),
    ],
)
def test_flags_and_words(line, flags, words):
    arguments = parse("try", USAGE, line.split())
    assert (arguments.flags, arguments.words) == ([Given(*flag) for flag in flags], words)


def test_the_last_value_wins():
    arguments = parse("try", USAGE, ["-limit", "1", "-limit", "2"])
    assert (arguments.integer("limit"), arguments.all("limit"), arguments.get("cause")) == (
        2,
        ["1", "2"],
        None,
    )


def test_another_programs_flags_are_left_alone():
    assert parse("try", USAGE._replace(runs_command=True), ["-l", "ls", "-l"]).words == ["ls", "-l"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("-limti", "Did you mean -limit"), ("-format %d", "needs FORMAT EXPR"), ("-long=1", "takes no value")],
)
def test_mistakes(line, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse("try", USAGE, line.split())


CHOOSY = Usage(
    "Try",
    "",
    [
        Flag.of("add list", "json", "as JSON"),
        Flag.ignored("debug", "there is a log"),
        Flag.refused("pool WHERE", "use -remote"),
        Flag("wide", "", takes_modifiers=True),
    ],
)


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("list -json -wide:80", ""),
        ("remove -json -help", ""),
        ("-debug:D_ALL", "WARNING: -debug is ignored: there is a log.\n"),
        ("add -json:pretty", "WARNING: -json:pretty is taken as -json.\n"),
    ],
)
def test_what_has_no_effect_is_warned_of(capsys, line, warning):
    parse("try", CHOOSY, line.split())
    assert capsys.readouterr().err == warning


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("remove -json", "is for `gw try add` or `list`"), ("-json", "is for"), ("-pool x", "use -remote")],
)
def test_what_would_mislead_is_refused(line, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse("try", CHOOSY, line.split())


def test_lengths_of_time():
    known = {"0": 0, "0.5": 0.5, "90m": 5400, "1.5 H": 5400, "2d": 172_800, "1w": 604_800}
    odd = ["", "-1", "m", "1x", "inf", "1e9", "²", "9" * 400]
    assert {text: seconds_in(text) for text in [*known, *odd]} == known | dict.fromkeys(odd)
