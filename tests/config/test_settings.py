import os
import subprocess
import sys

import pytest

from gateway.config import knobs
from gateway.config.files import template
from gateway.config.settings import from_text, load
from gateway.errors import InputError

LIMIT = "MAX_JOBS_PER_SUBMISSION"


@pytest.fixture
def loaded(tmp_path):
    def write_and_load(files, subsystem="TOOL", local_name="", **environ):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(subsystem, {"GW_HOME": str(tmp_path), **environ}, local_name)

    return write_and_load


def test_no_file_gives_the_defaults_and_imports_little(tmp_path):
    code = "import sys; from gateway.config.settings import load; print(load().integer('%s'), *sys.modules)"
    environ = {**os.environ, "GW_HOME": str(tmp_path), "GW_CONFIG": ""}
    value, *modules = subprocess.check_output(
        [sys.executable, "-c", code % LIMIT], env=environ, text=True
    ).split()
    assert value == "2000000"
    assert not {"gateway.classad", "gateway.config.reader", "socket", "subprocess", "random"} & set(modules)


def test_the_order_of_sources(loaded):
    files = {
        "config": "A = main\nLOCAL_CONFIG_FILE = one, two",
        "config.d/2": "A = $(A) d2",
        "config.d/10": "A = $(A) d10",
        "config.d/.hidden": "A = wrong",
        "config.d/x.rpmnew": "A = wrong",
        "one": "A = $(A) one\nLOCAL_CONFIG_FILE = $(LOCAL_CONFIG_FILE) three",
        "two": "A = $(A) two\nLOCAL_CONFIG_DIR = more",
        "three": "A = $(A) three",
        "more/x": "A = $(A) more",
    }
    assert loaded(files, _condor_a="$(A) env").get("A") == "main d10 d2 one two three more env"
    assert loaded(files, GW_CONFIG="ONLY_ENV").get("A") is None


def test_the_folder_is_read_without_a_main_file(loaded):
    assert loaded({"config.d/a": "A = 1"}).get("A") == "1"


def test_local_config_from_a_command(loaded):
    assert loaded({"config": "LOCAL_CONFIG_FILE = echo A = 1, 2 |"}).list("A") == ["1", "2"]


def test_missing_files(loaded):
    with pytest.raises(InputError, match="cannot read"):
        loaded({}, GW_CONFIG="/no/such/file")
    with pytest.raises(InputError, match="line 1: there is no file"):
        loaded({"config": "LOCAL_CONFIG_FILE = gone"})
    assert len(loaded({"config": "LOCAL_CONFIG_FILE = gone\nREQUIRE_LOCAL_CONFIG_FILE = no"}).files) == 1


def test_local_files_that_never_end(loaded):
    with pytest.raises(InputError, match="more than 200 places"):
        loaded({"config": "LOCAL_CONFIG_DIR = $RANDOM_INTEGER(0, 999999999999)"})


def test_prefixes(loaded):
    files = {"config": "A = all\nSCHEDD.A = $(A) schedd\nTWO.A = two\nSCHEDD.TWO.B = b\nC = $(A)$(B)"}
    assert loaded(files).get("C") == "all"
    assert loaded(files, "schedd").get("C") == "all schedd"
    assert loaded(files, "schedd", "two").get("C") == "twob"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(loaded, encoding):
    text = "[site]\r\n\tIF TRUE \r\nmax_jobs_per_submission\t=\t2 * \\ \r\n 3\t\r\nENDIF"
    assert loaded({"config": text.encode(encoding)}).integer(LIMIT) == 6


def test_detected_macros(loaded):
    text = "HOSTNAME = no\nARCH = mine\nNETWORK_HOSTNAME = gate\nDEFAULT_DOMAIN_NAME = example.org"
    config = loaded({"config": text}, SLURM_CPUS_ON_NODE="1")
    expanded = config.macros.expand("$(HOSTNAME) $(UID_DOMAIN) $(ARCH) $(NUM_CPUS) $(PID) $(SUBSYSTEM)")
    assert expanded == f"gate gate.example.org mine 1 {os.getpid()} TOOL"
    assert config.integer("DETECTED_MEMORY") > 0


def test_typed_values():
    config = from_text(
        f"{LIMIT} =\nN = 2.5 * $(MINUTE) / 100\nB = 2 > 1\nL = a,b  c,\nE = x + 1\nTOOL.NN = 1"
    )
    assert (config.integer(LIMIT), config.integer("N"), config.number("N")) == (2000000, 1, 1.5)
    assert (config.boolean("B"), config.boolean("SUBMIT_REQUIREMENT_x_IS_WARNING")) == (True, False)
    assert (config.list("L"), str(config.expression("E")), config.expression("U")) == (
        list("abc"),
        "x + 1",
        None,
    )
    assert config.names("nn") == ["NN"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{LIMIT} = many", "must be a number"),
        (f"{LIMIT} = 0", "must be at least 1"),
        (f"SCHEDD.{LIMIT} = 5 # few", "comment needs a line of its own"),
        ("SUBMIT_REQUIREMENT_x_IS_WARNING = maybe", "must be true or false"),
        ("SUBMIT_REQUIREMENT_x = Owner == \u201cann\u201d", "smart quotes"),
        ("A += 1", "expected `NAME = value`"),
    ],
)
def test_a_bad_value_stops_the_load(line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        from_text(f"\n{line}")


def test_settings_without_effect_get_a_warning():
    text = f"HELPER = 5\n{LIMIT} = $(HELPER)\nMAX_JOBS_PER_SUBMISION = 1\nuse FEATURE : GPUs\nwarning : look"
    notice, mistyped, templated = from_text(text).warnings
    assert notice == "configuration, line 5: look"
    assert mistyped.endswith(
        f"line 3: the gateway does not act on MAX_JOBS_PER_SUBMISION. Did you mean {LIMIT}?"
    )
    assert "line 4: the gateway does not act on ENVIRONMENT_FOR_AssignedGPUs, " in templated


def test_template_arguments():
    config = from_text("use feature : PartitionableSlot (2, cpus=4, mem=50%) StaticSlots(3, 8), GPUs")
    assert config.macros.expand("$(SLOT_TYPE_2);$(NUM_SLOTS_TYPE_3)") == "cpus=4, mem=50%;8"
    with pytest.raises(InputError, match="line 2: write use POLICY : Want_Hold_If"):
        from_text("\nuse POLICY : Want_Hold_If(A)")


@pytest.mark.parametrize("category", ["ROLE", "FEATURE", "POLICY", "SECURITY"])
def test_every_template_loads(category):
    for name in template(category).split():
        arguments = "8, 17" if name.startswith("Desktop") else "a, 1, c, d"
        assert from_text(f"a = true\nuse {category} : {name}({arguments})").given(), name


def test_every_default_is_valid():
    config = from_text("\n".join(f"{k.name} = {k.default}" for k in knobs.KNOBS if "<" not in k.name))
    assert config.warnings == []
    assert len({knob.name.lower() for knob in knobs.KNOBS}) == len(knobs.KNOBS)
