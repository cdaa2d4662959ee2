import shlex

import pytest

from gateway import __version__
from gateway.cli import q
from gateway.cli.main import usages
from gateway.cli.options import parse

USAGES = usages()


@pytest.mark.parametrize("name", USAGES)
def test_each_command_has_help_and_examples_that_parse(cli, name):
    usage = USAGES[name]
    assert f"  {usage.summary}\n" in cli("help").out
    assert cli(f"help {name}") == cli(f"{name} --help") == cli(f"{name} -h")
    assert f"Usage: gw {name}" in cli(f"{name} -help").out
    names = [spelled for flag in usage.flags for spelled in flag.names]
    assert len(names) == len(set(names))
    for example in usage.examples:
        words = shlex.split(example, comments=True)
        if words[:2] == ["gw", name] and not {"|", "&&"} & set(words):
            parse(name, usage, words[2:])


def test_versions(cli):
    assert cli("--version").out == f"grid-gateway {__version__}\n"
    assert cli("q -version").out.startswith("$CondorVersion: 25.")


def test_failures_have_a_message_and_an_exit_code(cli, monkeypatch):
    assert cli("histroy") == (
        1,
        "",
        "ERROR: there is no command 'histroy'. Did you mean history? See `gw help`.\n",
    )
    code, _, err = cli("q -jobads absent")
    assert code == 1 and "absent" in err

    def interrupted(arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(q, "main", interrupted)
    assert cli("q") == (130, "", "")


@pytest.mark.parametrize("command", ["off", "on", "drain", "vacate", "submit", "cod"])
def test_name_is_not_another_gateway_where_htcondor_means_something_else(command):
    for flag in ("-name", "-n"):
        assert parse(command, USAGES[command], [flag, "node7", "request"]).flags[0].name == "name"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("vacate-job", "name the jobs"),
        ("vacate-job -all 12", "not both"),
        ("vacate 12.0", "gw vacate-job"),
        ("off -all -name node7", "not both"),
        ("drain -cancel -fast", "do not go together"),
        ("ca -close -listen", "goes alone"),
        ("web -close -read-only", "goes alone"),
        ("token list -identity ann", "is for `gw token create`"),
        ("reserve cancel demo -start +1h", "is for `gw reserve create` or `modify`"),
        ("dag halt -all a.dag", "is for `gw dag status` or `draw`"),
        ("doctor -wait 0", "needs a length of time"),
    ],
)
def test_a_line_that_would_not_do_what_it_says_is_refused(cli, line, complaint):
    code, _, err = cli(line)
    assert code == 1 and complaint in err
