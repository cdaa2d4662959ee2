"""Where a lane, or a job's stored attempt, leads."""

from collections.abc import Mapping

from gateway.classad import ClassAd
from gateway.config import sites
from gateway.gahp.adapter import Target
from gateway.jobs import attempts


def target_at(lane: str, options: Mapping[str, str]) -> Target:
    """The options of a named site say what its lane stands for."""
    return Target(options.get(sites.RESOURCE, lane), {name: text for name, text in options.items() if text})


def target_of(job: ClassAd) -> Target:
    return target_at(job.string(attempts.RESOURCE), attempts.options_of(job))
