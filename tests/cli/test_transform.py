import json
from pathlib import Path

import pytest

from gateway.classad import parse, parse_ad, parse_ads, unparse, user_maps
from gateway.cli.main import main

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "submit/transform_cases.jsonl").read_text().splitlines()
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GW_HOME", str(tmp_path))
    monkeypatch.delenv("GW_CONFIG", raising=False)

    def write_and_run(words, files):
        for name, text in {"ads": "N = 1\n\nN = 2\n", **files}.items():
            Path(name).write_bytes(text.encode())
        return main(["transform", *words.split()]), *capsys.readouterr()

    return write_and_run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_cases_answered_by_htcondor(case, run):
    status, output, _ = run(f"-rules {case['rules']} -json {case['ad']}", case["files"])
    assert status == case["expect"].get("error", False)
    if not status:
        actual = {name: unparse(value) for name, value in parse_ad(output).items()}
        assert actual == {name: str(parse(text)) for name, text in case["expect"]["ad"].items()}


def test_several_ads_transforms_and_variables(run):
    config = "JOB_TRANSFORM_NAMES = a\nJOB_TRANSFORM_a = EVALSET N N * $(by)"
    files = {"config": config, "r": "REQUIREMENTS N > 10\nRENAME N M"}
    status, output, errors = run("-jobtransforms * -rules r -verbose by=10 ads", files)
    assert (status, output) == (0, "N = 10\n\nM = 20\n\n")
    assert errors.endswith("r:\n  - N = 20\n  + M = 20\n")


def test_output_to_a_file_is_all_or_nothing(run):
    assert run("-rules r -out:new kept -in ads", {"r": "DELETE X"})[0] == 0
    assert run("-rules r -out kept ads", {"r": "if N == 2\nerror : no\nendif"})[0] == 1
    assert Path("kept").read_text() == "[ N = 1 ]\n[ N = 2 ]\n"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("TRANSFORM 2", ["0.0:", "0.1:"]),
        ("TRANSFORM x in (a, b)", ["0.0:a", "1.0:b"]),
        ("TRANSFORM x,y from (\na b c\nd,e\n)", ["0.0:ab c", "1.0:de"]),
    ],
)
def test_repetition(run, statement, expected):
    files = {"r": f'SET A "$(Row).$(Step):$(x)$(y)"\n{statement}', "ads": "N = 1"}
    assert [ad["A"] for ad in parse_ads(run("-rules r ads", files)[1])] == expected


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("TRANSFORM 2\nSET A 1", "must be the last"),
        ("TRANSFORM 100001", "limit"),
        ("TRANSFORM in (", "never ends"),
    ],
)
def test_bad_repetition(run, rules, message):
    assert message in run("-rules r ads", {"r": rules})[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ads", "no rules"),
        ("-rules r", "name a file"),
        ("-rules - -", "cannot both"),
        ("-rules r -out:xml - ads", "not supported"),
        ("-jobroute x ads", "JOB_ROUTER_ROUTE_x is not defined"),
        ("-rules r r", "ERROR: r"),
    ],
)
def test_mistakes(run, words, message):
    status, output, errors = run(words, {"r": "SET A 1"})
    assert (status, output) == (1, "")
    assert message in errors


MAPS = r"""use FEATURE : SetJobAttrFromUserMap(Project, Owner, Groups)
SCHEDD_CLASSAD_USER_MAP_NAMES = Groups
CLASSAD_USER_MAPDATA_Groups @=end
  * ann physics,Math
  * /^(.*)@lab$/ lab_\1
  night ann astronomy
@end
"""


@pytest.fixture
def maps():
    yield {"config": MAPS, "ads": 'Owner = "ann"'}
    user_maps.install({})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('"groups", "ann"', '"physics,Math"'),
        ('"groups", "ann", "MATH"', '"Math"'),
        ('"groups", "ann", undefined', '"physics"'),
        ('"groups", "bob@lab"', '"lab_bob"'),
        ('"groups.Night", "ann"', '"astronomy"'),
        ('"groups", "bob", "Math"', "undefined"),
        ('"groups", "bob", "Math", 7', "7"),
        ('"other", "ann"', "undefined"),
    ],
)
def test_user_maps(run, maps, arguments, expected):
    _, out, _ = run("-rules rules ads", maps | {"rules": f"EVALSET A userMap({arguments})"})
    assert out.splitlines()[0] == f"A = {expected}"


def test_a_template_sets_an_attribute_from_a_map(run, maps):
    assert 'Project = "physics"' in run("-jobtransforms * ads", maps)[1]


def test_a_map_that_is_listed_must_exist(run):
    files = {"rules": "SET A 1", "config": "TOOL_CLASSAD_USER_MAP_NAMES = x"}
    status, _, err = run("-rules rules ads", files)
    assert status == 1 and "config, line 1" in err and "CLASSAD_USER_MAPFILE_x is not set" in err


def test_evalset_leaves_the_items_of_a_list_as_written(run):
    _, out, _ = run("-rules rules ads", {"rules": "EVALSET A {N, 1 + 1}", "ads": "N = 1"})
    assert out.splitlines()[0] == "A = { N,1 + 1 }"
