"""Asks HTCondor's own condor_config_val."""

import re
import subprocess

import pytest

from gateway.config.files import template
from gateway.config.settings import from_text
from tests.config.test_macros import AS_HTCONDOR, VALUES

pytestmark = pytest.mark.real


@pytest.fixture
def ask_htcondor(htcondor_tools, tmp_path):
    def ask(text, names):
        (tmp_path / "config").write_text(text + "\n")
        command = [htcondor_tools / "condor_config_val", "-root-config", tmp_path / "config", *names]
        return subprocess.check_output(command, text=True).splitlines()

    return ask


@pytest.mark.parametrize(("text", "expected"), AS_HTCONDOR)
def test_recorded_expansions(ask_htcondor, text, expected):
    lines = [f"{name} = {value}" for name, value in {**VALUES, "A": text}.items()]
    assert ask_htcondor("\n".join(lines), ["A"]) == [expected]


@pytest.mark.parametrize(
    "use",
    [
        *(
            f"{category} : {name}"
            for category in ("ROLE", "POLICY")
            for name in template(category).split()
            if not name.endswith("_If")
        ),
        "POLICY : Want_Hold_If(MINUTE, 7, too big, really), Limit_Job_Runtimes(60)",
        "POLICY : Desktop_Hours(9, 18, 1, 4)",
        "POLICY : Desktop_Idle(7, 16.5)",
        "FEATURE : ScheddUserMapFile(groups, /etc/groups)",
        "FEATURE : PartitionableSlot(2, 50%), StaticSlots(3, 4, cpus=1, mem=10)",
        "FEATURE : StartdCronPeriodic(a, 5m, /x, -v)",
        "FEATURE : ScheddCronOneShot(a, /x) StartdCronContinuous(b, /y)",
        "SECURITY : Recommended_v9_0(a, b)",
    ],
)
def test_templates_set_the_same_values(ask_htcondor, use):
    text = f"CONDOR_HOST = cm\nuse {use}"
    config = from_text(text)
    ours = {macro.name: words(value) for macro in config.given() if (value := config.get(macro.name))}
    assert dict(zip(ours, map(words, ask_htcondor(text, ours)), strict=True)) == ours


def words(value):
    return re.findall(r'"[^"]*"|\w+|\S', {"false": "False"}.get(value, value))
