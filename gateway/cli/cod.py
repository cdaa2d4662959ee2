"""gw cod"""

import os

from gateway.classad import ClassAd, format_long, unparse_old
from gateway.cli.common.sources import read_ads
from gateway.cli.options import Arguments, Flag, Usage, UsageError, warn
from gateway.client import Client, GatewayError
from gateway.client.cod import Claim
from gateway.config.syntax import escape
from gateway.jobs.cod import USUAL_LEASE

USAGE = Usage(
    "Computing on Demand: claim a slot, and run in bursts while its batch jobs are suspended",
    "request|activate|suspend|resume|renew|deactivate|release [FLAGS]",
    [
        Flag("id CLAIM", "The claim, as `request` printed it"),
        Flag.of("request", "name MACHINE", "the machine or slot; by default, the one with the fewest claims"),
        Flag.of("request", "requirements EXPR", "what must be true of the slot"),
        Flag.of("request renew", "lease SECONDS", f"how long the claim lasts; by default {USUAL_LEASE}"),
        Flag.of("activate", "keyword NAME", "the application, as the worker's configuration names it"),
        Flag.of("activate", "jobad FILE", "the application as a job ad, whose files are transferred"),
        Flag.of("deactivate release", "fast", "kill the application with no grace"),
        Flag("classad FILE", "Write the result to FILE as an ad"),
    ],
    [
        "gw cod request -name c1.cluster.org -classad c1.out",
        "gw cod activate -keyword fractgen -id COD3f9a01c2",
    ],
)
VERBS = USAGE.synopsis.split()[0].split("|")
# Attributes of a job ad that name files, as the commands that find and check them.
FILES = {
    "cmd": "executable",
    "iwd": "initialdir",
    "in": "input",
    "out": "output",
    "err": "error",
    "userlog": "log",
    "transferinput": "transfer_input_files",
    "transferoutput": "transfer_output_files",
}
SET_BY_US = {"owner", "user", "jobuniverse", "clusterid", "procid"}


def main(arguments: Arguments) -> int:
    verb = " ".join(arguments.words)
    if verb not in VERBS:
        raise UsageError(f"write `gw cod` and one of {', '.join(VERBS)}.")
    if verb == "request" and "id" in arguments:
        raise UsageError("-id does not go with request.")
    result = _request(arguments) if verb == "request" else _act(verb, arguments)
    if path := arguments.get("classad"):
        with open(path, "w") as file:
            file.write(format_long(ClassAd({"Result": "Success", **result})))
        print(f"Result ClassAd written to {path}")
    return 0


def _request(arguments: Arguments) -> dict[str, str]:
    lease = arguments.integer("lease")
    claim = Claim.request(
        Client(),
        arguments.get("name") or "",
        arguments.get("requirements") or "true",
        USUAL_LEASE if lease is None else lease,
    )
    print(f'Successfully sent CA_REQUEST_CLAIM to startd at {claim.slot}\nID of new claim is: "{claim.id}"')
    return {"ClaimId": claim.id, "Name": claim.slot}


def _act(verb: str, arguments: Arguments) -> dict[str, str]:
    if not (id := (arguments.get("id") or "").strip('" ')):
        raise UsageError("name the claim with -id. `gw status -cod` lists them.")
    claim = Claim(Client(), id)
    if verb == "activate":
        path = arguments.get("jobad")
        job = claim.activate(arguments.get("keyword") or "", _commands(path) if path else None)
        warn(*claim.warnings)
        print(f"Successfully sent CA_ACTIVATE_CLAIM, as job {job}")
        return {"ClaimId": id, "JobId": str(job)}
    if verb == "renew":
        found = claim.renew(arguments.integer("lease"))
    else:
        found = getattr(claim, verb)(*[True] * ("fast" in arguments))
    command = "RENEW_LEASE_FOR" if verb == "renew" else verb.upper()
    print(f"Successfully sent CA_{command}_CLAIM to startd at {found.slot}")
    if verb == "release":
        print(f'State of claim when it was released: "{found.was}"')
    if verb in ("deactivate", "release") and found.state != "Idle":
        warn("the application has yet to end.")
    return {"ClaimId": id, "Name": found.slot, "ClaimState": found.state, "LastClaimState": found.was}


def _commands(path: str) -> dict[str, str]:
    if len(ads := list(read_ads(path))) != 1:
        raise GatewayError(f"{path} must hold one job ad, and has {len(ads)}.")
    ad, commands = ads[0], {"initialdir": escape(os.getcwd())}
    for name in (name for name in ad if name.lower() not in SET_BY_US):
        if name.lower() in FILES:
            commands[FILES[name.lower()]] = escape(ad.string(name))
        elif name.lower() == "args":
            commands["arguments"] = escape(ad.string(name).replace('"', '\\"'))
        else:
            commands[f"MY.{name}"] = escape(unparse_old(ad[name]))
    return commands
