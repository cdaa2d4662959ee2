"""The shell text that runs at the site. Every word of the user's is quoted here. No I/O but our own files."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cache
from shlex import quote

from gateway.classad import ClassAd, unparse_old
from gateway.jobs import interactive
from gateway.jobs.attempts import token_number
from gateway.jobs.states import HoldCode
from gateway.submit import chirping

from ..plan import Path, Plan

# Names that some shell cannot export, or would alter.
_SPECIAL = re.compile(
    r"gw_.*|BASH.*|SHELLOPTS|OPTIND|IFS|PPID|E?UID|GROUPS|RANDOM|SECONDS|LINENO|SHLVL|PS\d|_"
)
CARRIED = "carried"  # In an attempt's folder, the copy of its program.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@cache
def _source(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name)) as file:
        return "".join(line for line in file if line.strip() and not line.lstrip().startswith("#"))


def batch_script(root: str, first_token: str, identify: str) -> str:
    series, first = token_number(first_token)
    place = f"gw_root={quote(root)} gw_series={series} gw_first={first}"
    return f"#!/bin/sh\n{place}\n{identify}\n{_source('wrapper.sh')}"


def stream_paths(plan: Plan, folder: str, shares_files: bool) -> tuple[str, str]:
    """Where at the site the payload's stdout and stderr go."""

    def place(stream: Path, name: str) -> str:
        return f"{folder}/{name}" if stream.here and (plan.carried or not shares_files) else stream.path

    stdout = place(plan.stdout, "stdout")
    return stdout, stdout if plan.stderr == plan.stdout else place(plan.stderr, "stderr")


def working_folder(plan: Plan, folder: str) -> str:
    return plan.iwd if plan.in_place else f"{folder}/sandbox"


def _exportable(plan: Plan) -> dict[str, str]:
    return {
        n: text for n, text in plan.environment.items() if _NAME.fullmatch(n) and not _SPECIAL.fullmatch(n)
    }


def job_script(plan: Plan, folder: str, staged: Mapping[str, str], shares_files: bool, setup: str) -> str:
    cwd = quote(working_folder(plan, folder))
    streams = stream_paths(plan, folder, shares_files)
    launch = "\n".join(_launch(plan, cwd, folder, streams, staged, setup))
    exports = "".join(f"export {name}={quote(text)}\n" for name, text in _exportable(plan).items())
    exports += "".join(f"export {name}={quote(f'{folder}/{name}')}\n" for name in plan.credentials)
    ours = [path for path, stream in zip(streams, (plan.stdout, plan.stderr), strict=True) if stream.here]
    listed = shlex.join([*ours, *(f"./{name}" if name[0] != "/" else name for name in plan.outputs or ())])
    rest = "gw_list_top_level" if plan.outputs is None else ""
    return (
        f"{_source('job.sh')}{_checkpointing(plan)}gw_environment() {{\n{exports}}}\ngw_launch() {{\n{launch}\n}}\n"
        f"gw_outputs() {{\ncd {cwd} || return\ngw_list {listed}\n{rest}\n}}\n"
    )


def _checkpointing(plan: Plan) -> str:
    if not plan.checkpointing:
        return ""
    code, files, signal, pauses = plan.checkpointing
    in_sandbox = ["sandbox"] if files is None else [f"sandbox/{name}" for name in files]
    kept = [] if plan.in_place else in_sandbox
    # Or GNU tar would read backslashes in names as escapes, and round times to seconds.
    return (
        f"{_source('checkpoint.sh')}gw_saved_code={code} gw_signal={signal} gw_clock=''\n"
        f"gw_pauses='{' '.join(map(str, pauses))}'\n"
        f'gw_pack() {{ TAR_OPTIONS="--no-unquote --posix" tar "$@" {shlex.join(kept)}; }}\n'
    )


def bringing(token: str, checkpoint: str) -> str:
    """A line for our folder. It makes a copy, since the nodes need not see where checkpoints are kept."""
    return f"{_copying(checkpoint, f'jobs/{token}/brought.tar')} || exit"


def carrying(token: str, program: str) -> str:
    """The same for a program. If it cannot be read, the job says so."""
    return f"{_copying(program, f'jobs/{token}/{CARRIED}')} || true"


def _copying(source: str, place: str) -> str:
    return f"[ -e {place} ] || {{ cp {quote(source)} {place}.$$ && mv {place}.$$ {place}; }}"


def _chirp(job: ClassAd, folder: str) -> str:
    lines = (f"set {name} {unparse_old(job[name])}".replace("\n", " ") for name in job)
    program, place = quote(f"#!/bin/sh\n{_source('chirp.sh')}"), quote(folder)
    return f"""export GW_CHIRP={place}/bin/condor_chirp PATH={place}/bin:"$PATH"
mkdir -p {place}/bin && printf %s {program} >"$GW_CHIRP" && chmod u+x "$GW_CHIRP" || exit
printf '%s\\n' {shlex.join(lines)} >{place}/ad && true >>{place}/{chirping.FILE} || exit"""


def _launch(
    plan: Plan, cwd: str, folder: str, streams: tuple[str, str], staged: Mapping[str, str], setup: str
) -> Iterator[str]:
    def step(code: HoldCode, why: str, commands: str) -> str:
        return f"gw_step {code:d} {quote(why)}\n{commands}"

    def at_site(file: Path) -> str:
        return staged[os.path.normpath(file.path)] if file.here else file.path

    yield "gw_prefer_bash; gw_begin" if setup else "gw_begin"
    if plan.checkpointing:
        yield "gw_find_checkpoint"
    yield step(HoldCode.IWD_ERROR, "Cannot enter the job's folder", f"cd {cwd} || exit")
    if plan.inputs:
        sources = [at_site(Path(path, True)) + ("/." if path.endswith("/") else "") for path in plan.inputs]
        copy = f"cp -RLpf -- {shlex.join(sources)} . || exit"
        if any(source.endswith(".") for source in sources):
            copy += "\nchmod u+rwx ."
        if plan.checkpointing:  # A checkpoint of the whole sandbox has the inputs in it.
            present = '-n "$gw_resumes"' if plan.checkpointing.files is None else '-e "$gw_here/again"'
            copy = f"[ {present} ] || {{\n{copy}\n}}"
        yield step(HoldCode.TRANSFER_INPUT_ERROR, "Cannot copy the input files", copy)
    if plan.checkpointing:
        yield step(HoldCode.TRANSFER_INPUT_ERROR, "Cannot unpack the checkpoint", "gw_restore || exit")
    for name, replica in plan.data.items():
        source = quote(at_site(replica))
        link = (
            f"[ -r {source} ] && ln -s{'fn' * bool(plan.checkpointing)} {source} {quote(f'./{name}')} || exit"
        )
        yield step(HoldCode.TRANSFER_INPUT_ERROR, f"Cannot read the replica {replica.path}", link)
    yield step(
        HoldCode.UNABLE_TO_OPEN_INPUT, "Cannot read the input", f"exec <{quote(at_site(plan.stdin))} || exit"
    )
    stdout, stderr = map(quote, streams)
    open_both = f"exec >{stdout} || exit\nexec 3>{'&1' if stderr == stdout else stderr} || exit"
    if plan.checkpointing:
        append = f"exec >>{stdout} || exit\nexec 3>{'&1' if stderr == stdout else f'>{stderr}'} || exit"
        open_both = f'if [ -n "$gw_resumes" ]; then\n{append}\nelse\n{open_both}\nfi'
    yield step(HoldCode.UNABLE_TO_OPEN_OUTPUT, "Cannot write the output", open_both)

    program, failure = at_site(plan.program), HoldCode.FAILED_TO_CREATE_PROCESS
    if plan.program.here:  # HTCondor does not ask that the file be executable, so neither do we.
        copy = quote(f"{folder}/program")
        mend = f'cp -f "$gw_program" {copy} && chmod u+x {copy} && gw_program={copy} || exit'
        choose = f'gw_program={quote(program)}\n[ -x "$gw_program" ] || {{ {mend}; }}'
        yield step(HoldCode.TRANSFER_INPUT_ERROR, f"Cannot read the executable {plan.program.path}", choose)
    yield "gw_environment"
    if setup:
        yield step(failure, "The site's set-up lines failed", f"gw_set_up {quote(setup)}\ncd {cwd} || exit")
    if (job := plan.talks) and job.boolean(chirping.WANTED):
        yield step(failure, "Cannot set up condor_chirp", _chirp(job, folder))
    if job and interactive.is_interactive(job):
        yield step(
            HoldCode.UNABLE_TO_OPEN_INPUT,
            "Cannot make a pipe for the input",
            interactive.prelude(job, folder),
        )
    if not plan.program.here:
        places = [program] if program[:1] == "/" else [f"./{program}", os.path.join(plan.iwd, program)]
        yield step(failure, f"Cannot find the executable {program}", f"gw_find {shlex.join(places)}")

    plain = _exportable(plan)
    odd = [f"{name}={text}" for name, text in plan.environment.items() if name not in plain]
    prefix = ["/usr/bin/env", "--", *odd] if odd else []
    if odd and "=" in program + folder:  # env would take such a path for one more variable.
        prefix += ["/usr/bin/nice", "-n", "0"]
    if plan.ranks:
        yield step(
            failure,
            "There is no mpirun. Load it in the site's set-up lines",
            "command -v mpirun >/dev/null || exit",
        )
        prefix += ["mpirun", "-np", str(plan.ranks)]
    start = f'exec {shlex.join(prefix)} "$gw_program" {shlex.join(plan.arguments)} 2>&3 3>&-\nexit'
    hint = "Check that it is executable, that it is built for that machine, and its #! line."
    yield step(failure, f"Cannot start {plan.program.path}. {hint}", start)
