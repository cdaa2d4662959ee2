"""What the gateway acts on. Any other command sets its attribute and earns a warning."""

from __future__ import annotations

from collections.abc import Iterator

from gateway.config import sites
from gateway.errors import did_you_mean
from gateway.jobs.states import POOL_UNIVERSES
from gateway.submit.commands import COMMANDS, POLICY
from gateway.submit.draft import Draft
from gateway.submit.universes import BATCH_SYSTEMS, CLOUDS, GRID_TYPES

_FOR_BATCH_SYSTEMS = {
    *("request_cpus", "request_memory", "request_gpus"),
    *("batch_queue", "batch_project", "batch_runtime", "batch_extra_submit_args"),
}
ACTED_ON = {
    *("universe", "grid_resource", "executable", "shell", "arguments", "environment", "getenv", "initialdir"),
    *("input", "output", "error", "log", "skip_filechecks", "max_materialize", "max_idle"),
    *("should_transfer_files", "transfer_executable"),
    *("transfer_input_files", "transfer_output_files", "transfer_output_remaps"),
    *("dag_node_name", "dagman_job_id"),
    *("batch_name", "description", "priority", "notification", "notify_user"),
    *(command.keyword for command in POLICY),
    *_FOR_BATCH_SYSTEMS,
}
_ARRANGED = ("want_io_proxy", "machine_count", "parallel_launcher", "reservation")
_IN_THE_POOL = {
    *_ARRANGED,
    *("requirements", "rank", "request_disk", "require_gpus", "cuda_version", "image_size", "disk_usage"),
    *("gpus_minimum_capability", "gpus_maximum_capability", "gpus_minimum_memory", "gpus_minimum_runtime"),
    *("concurrency_limits", "concurrency_limits_expr", "accounting_group", "accounting_group_user"),
    *("nice_user", "jar_files", "java_vm_args"),
    *("when_to_transfer_output", "transfer_input", "transfer_output", "transfer_error", "transfer_plugins"),
    *("stream_output", "stream_error", "preserve_relative_paths", "output_destination", "output_directory"),
    *("max_transfer_input_mb", "max_transfer_output_mb", "x509userproxy", "use_x509userproxy"),
    *("aws_access_key_id_file", "aws_secret_access_key_file", "aws_region"),
    *("checkpoint_exit_code", "transfer_checkpoint_files", "job_lease_duration", "max_job_retirement_time"),
    *("kill_sig", "remove_kill_sig", "hold_kill_sig", "kill_sig_timeout", "job_max_vacate_time"),
    *("want_graceful_removal", "coresize", "stack_size", "remote_initialdir", "run_as_owner"),
    *("container_image", "docker_image", "docker_network_type", "transfer_container"),
}
GRID_TYPES_ACTED_ON = {"batch", "slurm", "pbs", "lsf", "sge", "ssh", "site"}
GRID_TYPES_ACTED_ON |= {"gateway", "any"}
GRID_TYPES_ACTED_ON |= {*CLOUDS, "kubernetes"}
GRID_TYPES_ACTED_ON |= {"condor", "arc", "nordugrid", "gt5"}
_PROXY, _TOKEN = ("x509userproxy", "use_x509userproxy"), ("scitokens_file", "use_scitoken")
_CREDENTIALS = (*_PROXY, *_TOKEN)
_CHECKPOINTS = (
    "checkpoint_exit_code",
    "transfer_checkpoint_files",
    "checkpoint_sig",
    "kill_sig",
    "kill_sig_timeout",
    "job_max_vacate_time",
)
_WRAPPED = ("batch", "slurm", "pbs", "lsf", "sge", "ssh", "site", "any")
# Commands that only these grid types act on, by how they begin.
_OWN_COMMANDS = {
    "condor": (*_PROXY, *_TOKEN, *_IN_THE_POOL, "remote_", "request_"),
    **dict.fromkeys(("arc", "nordugrid"), (*_PROXY, *_TOKEN, "arc_")),
    "gt5": (*_PROXY, "globus_rsl"),
    **dict.fromkeys(("batch", "slurm", "pbs", "lsf", "sge", "ssh"), (*_CREDENTIALS, *_ARRANGED)),
    "site": (*_CREDENTIALS, *_ARRANGED, "gateway_"),
    "any": (*_CREDENTIALS, *_ARRANGED, "gateway_", "requirements", "rank", "input_data", "request_disk"),
    "gateway": (
        *_CREDENTIALS,
        "gateway_",
        "requirements",
        "rank",
        "remote_universe",
        "remote_grid_resource",
        "remote_remote_",
    ),
    "ec2": ("ec2_", "cloud_user_data", "wantnametag"),
    "gce": ("gce_", "cloud_"),
    "azure": ("azure_", "cloud_"),
    "kubernetes": ("kubernetes_", "container_image", "docker_image", "request_disk"),
}
_NOT_IN_PODS = {
    *("input", "error", "transfer_output_files", "transfer_output_remaps"),
    *("batch_queue", "batch_project", "batch_extra_submit_args"),
}
_NOT_IN_MACHINES = {"arguments", "environment", "getenv", "output", "transfer_input_files"}
_IGNORED = {
    "gt5": {"request_gpus", "batch_extra_submit_args"},
    **{name: {"request_gpus", "batch_extra_submit_args", "batch_project"} for name in ("arc", "nordugrid")},
    "kubernetes": _NOT_IN_PODS,
    **dict.fromkeys(CLOUDS, _NOT_IN_PODS | _NOT_IN_MACHINES | _FOR_BATCH_SYSTEMS),
}
# These values ask for what happens anyway. So does False, for any other command.
_USUAL = {
    "when_to_transfer_output": "ON_EXIT",
    "kill_sig": "SIGTERM",
    "requirements": True,
    **dict.fromkeys(("transfer_input", "transfer_output", "transfer_error"), True),
    **dict.fromkeys(("want_job_networking", "run_as_owner"), True),
}


def idle_commands(job: Draft) -> list[str]:
    """The keywords of the job's commands that will have no effect."""
    in_pool = job.ad.integer("JobUniverse") in POOL_UNIVERSES
    checkpoints = job.grid_type in _WRAPPED and "checkpoint_exit_code" in job.given
    return [
        keyword
        for keyword, value in job.given.items()
        if keyword not in ACTED_ON
        and not keyword.startswith("my.")
        and not (checkpoints and keyword in _CHECKPOINTS)
        and not (in_pool and (keyword in _IN_THE_POOL or keyword.startswith("request_")))
        and not keyword.startswith(_OWN_COMMANDS.get(job.grid_type, ()))
        and (value is not False if keyword not in _USUAL else value != _USUAL[keyword])
        and not (keyword.startswith("request_") and keyword not in COMMANDS and _misspelt(keyword))
    ]


def remarks(job: Draft) -> Iterator[tuple[str, str]]:
    """Keyword and warning, for what this job's resource will not do and for likely slips."""
    for keyword in job.given:
        if keyword.startswith("request_") and keyword not in COMMANDS and (hint := _misspelt(keyword)):
            yield keyword, f"this asks for a custom resource named {keyword[8:]!r}.{hint}"
    if job.universe != "grid":
        return
    if unused := _IGNORED.get(job.grid_type, set()) & job.given.keys():
        yield "", f"{job.grid_type} jobs ignore {', '.join(sorted(unused))}."
    system = "".join(sites.resource_of(job.config, job.given["grid_resource"]).lower().split()[1:2])
    timed = {"batch_runtime"} if "checkpoint_exit_code" in job.given else set()  # By our wrapper.
    ignored = (_FOR_BATCH_SYSTEMS - timed) & job.given.keys()
    if job.grid_type in GRID_TYPES.keys() - GRID_TYPES_ACTED_ON:
        yield "grid_resource", f"there is no built-in adapter for the grid type {job.grid_type} yet."
    elif job.grid_type == "batch" and system not in BATCH_SYSTEMS:
        yield "grid_resource", f"after `batch` should come one of {', '.join(BATCH_SYSTEMS)}."
    elif (job.grid_type, system) == ("batch", "fork") and ignored:
        yield "", f"`batch fork` runs jobs at once on this machine, and ignores {', '.join(sorted(ignored))}."
    elif job.grid_type == "ssh" and ignored:
        yield "", f"a plain machine has no scheduler, and ignores {', '.join(sorted(ignored))}."


def _misspelt(keyword: str) -> str:
    resources = ["cpus", "memory", "disk", "gpus", "mem"]
    hint = did_you_mean(keyword[8:], resources).replace("mem?", "memory?")
    return hint.replace("mean ", "mean request_")
