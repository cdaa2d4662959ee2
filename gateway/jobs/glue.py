"""The GLUE attributes that JDL files ask of a resource, in terms of our own ads."""

from __future__ import annotations

from typing import NamedTuple

_NO_LIMIT = "999999999"  # As GLUE says it.
_MINUTES = f"MY.MaxRuntime / 60 ?: {_NO_LIMIT}"
_FREE_CPUS = "MY.IdleJobs > 0 ? 0 : max({0, (MY.TotalCpus ?: MY.MaxJobs) - MY.RunningJobs})"


class Glue(NamedTuple):
    name: str
    of_site: str = ""  # In the site's ad.
    of_slot: str = ""  # In the job's ad, for a slot that does not advertise the attribute itself.


GLUE = (
    Glue("FreeSpace", of_slot="TARGET.Disk / 1024"),
    Glue("GlueCEUniqueID", "MY.Name", "TARGET.Name"),
    Glue("GlueCEName", "MY.Name"),
    Glue("GlueCEInfoHostName", "MY.Machine", "TARGET.Machine"),
    Glue("GlueCEInfoLRMSType", "MY.BatchSystem", '"condor"'),
    Glue("GlueCEInfoTotalCPUs", "MY.TotalCpus", "TARGET.TotalCpus"),
    Glue("GlueCEStateStatus", 'MY.Available ? "Production" : "Closed"', '"Production"'),
    Glue("GlueCEStateWaitingJobs", "MY.IdleJobs", "0"),
    Glue("GlueCEStateRunningJobs", "MY.RunningJobs"),
    Glue("GlueCEStateTotalJobs", "MY.IdleJobs + MY.RunningJobs"),
    Glue("GlueCEStateFreeJobSlots", "MY.FreeJobSlots"),
    Glue("GlueCEStateFreeCPUs", _FREE_CPUS, "TARGET.Cpus"),
    Glue("GlueCEStateEstimatedResponseTime", "int(MY.ExpectedWait)", "0"),
    Glue("GlueCEPolicyMaxTotalJobs", "MY.MaxJobs"),
    Glue("GlueCEPolicyMaxWallClockTime", _MINUTES, _NO_LIMIT),
    Glue("GlueCEPolicyMaxCPUTime", _MINUTES, _NO_LIMIT),
    Glue("GlueHostMainMemoryRAMSize", "MY.Memory", "TARGET.TotalMemory"),
    Glue("GlueHostArchitectureSMPSize", "MY.Cpus", "TARGET.TotalCpus"),
    Glue("GlueHostArchitecturePlatformType", "MY.Arch", "TARGET.Arch"),
    Glue("GlueHostOperatingSystemName", "MY.OpSysName", "TARGET.OpSysName"),
)
