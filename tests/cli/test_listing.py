"""Layouts, from a file of ads. htcondor_listings.jsonl is what HTCondor 25.7.2's tools print for jobs.ads."""

import json
import re
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE / "htcondor_listings.jsonl").read_text().splitlines()]


@pytest.fixture
def show(cli):
    shutil.copy(HERE / "jobs.ads", ".")

    def run(line, ads=None):
        if ads is not None:
            Path("jobs.ads").write_bytes(ads.encode())
        command, _, flags = line.partition(" ")
        return cli(f"{command} {'-jobads' if command == 'q' else '-file'} jobs.ads {flags}")

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["command"])
def test_prints_what_htcondor_does(show, case):
    code, out, err = show(case["command"])
    assert re.sub(r" @ \d\d/.*|(?<=suspended) +", "", out) == case["output"]
    assert (code, err) == (0, "")


def test_history_hold_and_dag_have_the_layouts_of_htcondor_23(show):
    assert show("history 6 3").out.splitlines() == [
        " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            ",
        "6.0     alice          11/14 22:13   0+00:00:03 C  11/14 22:14 /bin/sleep     ",
        "3.0     alice          11/14 22:13              X              /bin/sleep     ",
    ]
    assert show("q -hold").out.splitlines()[3:5] == [
        " ID      OWNER          HELD_SINCE  HOLD_REASON",
        "   1.0   alice           1/3  00:00 x y",
    ]
    assert show("q -dag 5 6").out.splitlines()[3:8] == [
        " ID      OWNER/NODENAME      SUBMITTED     RUN_TIME ST PRI SIZE CMD",
        "   5.0   alice             11/14 22:13   0+00:00:00 R  0    2.0 dagman",
        "   7.0    |-B              11/14 22:13   0+00:00:00 I  0    2.0 sleep",
        "   8.0    |-C              11/14 22:13   0+00:00:00 R  0    2.0 sleep",
        "   6.0   alice             11/14 22:13   0+00:00:03 C  0    2.0 sleep",
    ]


def test_a_dag_is_one_batch_with_its_nodes(show):
    assert "alice DAG: 5      11/14 22:13      2      1      1      _      5 7.0 ... 8.0\n" in show("q").out


def test_run_time_is_of_the_current_run_unless_asked(show, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1100)
    ad = "JobStatus = 2\nShadowBday = 1000\nRemoteWallClockTime = 3600.0\n"
    assert " 0+00:01:40 R" in show("q -nobatch", ad).out
    assert " 0+01:01:40 R" in show("q -cumulative-time", ad).out


@pytest.mark.parametrize(
    "line", ["q", "q -nobatch", "q -hold", "q -dag", "history", "q -af:h Cmd HoldReason"]
)
def test_tables_spell_out_control_characters(show, line):
    text = "a\x1b[2J\n\x9b\u202eé"
    names = ("Owner", "Cmd", "HoldReason", "JobBatchName")
    out = show(line, json.dumps([{"ClusterId": 1, "JobStatus": 5, **dict.fromkeys(names, text)}])).out
    assert r"a\x1b[2J\n\x9b\u202eé" in out
    assert out.replace("\n", "").isprintable()


def test_values_that_go_to_a_program_are_exact(show):
    assert show("q -af Cmd", json.dumps([{"Cmd": "a\x1b\tb"}])).out == "a\x1b\tb\n"


@pytest.mark.parametrize("value", ['"soon"', "1e300", 'real("NaN")', "-5", "{1}", "error", "[a = 1]"])
def test_odd_values_do_not_spoil_a_table(show, value):
    names = "QDate JobPrio ImageSize RemoteWallClockTime ShadowBday Cmd GridResource DAGManJobId JobUniverse"
    ad = "ClusterId = 3\nProcId = 0\nJobStatus = 2\n" + "".join(f"{n} = {value}\n" for n in names.split())
    for line in ("q", "q -nobatch", "q -run", "q -dag", "history", "q -af:j QDate -format %d QDate"):
        assert "3.0" in show(line, ad).out


def test_columns_grow_and_wide_cuts(show):
    ads = json.dumps([{"ClusterId": 1, "ProcId": 0, "Owner": owner} for owner in ("al", "a" * 20)])
    lines = show("q -nobatch", ads).out.splitlines()[3:6]
    assert lines[0].index("ST ") == lines[1].index("?") == lines[2].index("?")
    assert max(map(len, show("q -nobatch -wide:30", ads).out.splitlines()[3:6])) == 30


def test_a_file_as_windows_saves_it(show):
    assert show("q -af A", "\ufeffA = 1\r\n\r\nA = 2").out == "1\n2\n"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("q -af", "needs an attribute"),
        ("q -af:z A", "no modifier 'z'"),
        ("q -af 'A +'", "cannot read the expression 'A +'"),
        ("q -constraint 'A =='", "cannot read the expression"),
        ("q -constraint ''", "the constraint is empty"),
        ("q -format '%d %d' A", "several conversions"),
        ("q -format %n A", "use a conversion such as"),
        ("q -format %99999999999d A", "at most 9999"),
        ("q -long:yaml", "no form 'yaml'"),
        ("q -attributes A", "goes with -long"),
        ("q -limit many", "whole number"),
        ("q -wide:x", "number of characters"),
        ("q 1.2.3", "not a job id"),
        ("q -pool elsewhere", "not supported"),
        ("history -forwards -since 3", "cannot be combined"),
    ],
)
def test_mistakes_are_explained(show, line, complaint):
    code, out, err = show(line)
    assert (code, out) == (1, "")
    assert complaint in err


def test_print_format(show):
    Path("table").write_text(
        """# Jobs by priority
        SELECT NOTITLE NOSUMMARY
          ClusterId AS ' ID' NOSUFFIX
          ProcId AS ' ' NOPREFIX PRINTF '.%-3d'
          Owner AS WHO WIDTH 3 TRUNCATE
          JobPrio * 2 AS "P 2" WIDTH 4
          RequestMemory AS MEM WIDTH -8 PRINTAS READABLE_MB OR --
          JobStatus PRINTAS JOB_STATUS AS ST
          RemoteWallClockTime AS TIME PRINTF %T
        WHERE ClusterId == 1
        AND ProcId < 2
        GROUP BY JobPrio"""
    )
    assert show("q -pr table").out.splitlines() == [
        " ID     WHO  P 2 MEM      ST TIME",
        "  1.1   ali  -20 128.0 MB I",
        "  1.0   ali    0 -------- H    1+01:01:01",
    ]
    assert show("history -pr table") == show("q -pr table")
    Path("table").write_text("SELECT BARE\nProcId\nGROUP BY\n Owner\n ProcId DESCENDING")
    assert show("q 1 -print-format table").out.split() == ["2", "1", "0"]
    Path("table").write_text("SELECT NOHEADER NOTITLE\nSUMMARY STANDARD")
    assert show("q 1 -pr table").out.startswith("Total for query: 3 jobs;")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Owner", "line 1: a print format begins with a line SELECT"),
        ("SELECT UNIQUE", "line 1: SELECT UNIQUE is not supported"),
        ("SELECT\nOwner +", "line 2: `Owner +` is not an expression"),
        ("SELECT\nOwner WIDTH wide", "line 2: WIDTH takes"),
        ("SELECT\nOwner AS", "line 2: AS needs a value"),
        ("SELECT\nOwner PRINTF %z", "line 2: "),
        ("SELECT\nOwner PRINTAS OWNR", "Did you mean OWNER?"),
    ],
)
def test_a_bad_print_format_names_its_line(show, text, complaint):
    Path("table").write_text(text)
    code, out, err = show("q -pr table")
    assert (code, out) == (1, "") and complaint in err


def test_hold_codes_counts_the_jobs_of_each_cause(show):
    job = 'Owner = "ann"\nJobStatus = 5\nClusterId = 1\nProcId = {}\nHoldReasonCode = {}\nHoldReason = "why"\n\n'
    ads = "".join(job.format(*each) for each in enumerate([3, 13, 3]))
    rows = [line.split() for line in show("q -hold-codes", ads).out.splitlines()[4:]]
    assert rows == [["ann", "13/0", "1", "1.1", "why"], ["ann", "3/0", "2", "1.0", "why"]]
