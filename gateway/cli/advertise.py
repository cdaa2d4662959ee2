"""gw advertise"""

from gateway.classad import ClassAd, ParseError, parse_ad, parse_ads, unparse_old
from gateway.cli.common.selecting import FOREIGN_FLAGS
from gateway.cli.options import Arguments, Flag, Usage, UsageError
from gateway.client import Client
from gateway.config.text import read_text
from gateway.errors import GatewayError, did_you_mean

USAGE = Usage(
    "Put ads in the collector, or take them out",
    "[FLAGS] [UPDATE_AD_GENERIC | INVALIDATE_ADS_GENERIC | UPDATE_STARTD_AD | ... [FILE]]",
    [
        Flag("multiple", "The input has many ads, with blank lines between them"),
        Flag("tcp|udp", "Accepted: ads always travel by the gateway's API"),
        *FOREIGN_FLAGS,
    ],
    ["gw advertise UPDATE_AD_GENERIC printer.ad", "gw advertise INVALIDATE_ADS_GENERIC query.ad"],
)
_TYPES = {
    "STARTD": "Machine",
    "SCHEDD": "Scheduler",
    "MASTER": "DaemonMaster",
    "SUBMITTOR": "Submitter",
    "CKPT_SRVR": "CkptServer",
    "HAD": "HAD",
    **{name.upper(): name for name in ("Gateway", "Negotiator", "Collector", "License", "Storage", "Grid")},
}
# The type that each command implies.
COMMANDS = {
    "UPDATE_AD_GENERIC": "",
    "INVALIDATE_ADS_GENERIC": "",
    **{f"UPDATE_{word}_AD": kind for word, kind in _TYPES.items()},
    **{f"INVALIDATE_{word}_ADS": kind for word, kind in _TYPES.items()},
}


def main(arguments: Arguments) -> int:
    if len(arguments.words) > 2:
        raise UsageError("give one command and one file. See `gw help advertise`.")
    word, path = [*arguments.words, *("UPDATE_AD_GENERIC", "-")[len(arguments.words) :]]
    command = word.upper()
    if command not in COMMANDS:
        hint = did_you_mean(word, list(COMMANDS)) or " A file's name follows one, such as UPDATE_AD_GENERIC."
        raise UsageError(f"{word!r} is not a command.{hint}")
    ads, kind, client = _read(path, "multiple" in arguments), COMMANDS[command], Client()
    if command.startswith("UPDATE"):
        typed = [({"MyType": kind} if "MyType" not in ad else {}) | ad.to_wire() for ad in ads]
        client.request("POST", "ads/advertise", {"ads": typed})
        print(f"Sent {len(ads)} of {len(ads)} ad{'s' * (len(ads) > 1)} to the collector.")
    else:
        queries = [_query(ad, kind) for ad in ads]
        removed = sum(client.request("POST", "ads/invalidate", query)["removed"] for query in queries)
        print(f"Removed {removed} ad{'s' * (removed != 1)} from the collector.")
    return 0


def _read(path: str, multiple: bool) -> list[ClassAd]:
    source = "standard input" if path == "-" else path
    text = read_text(path)
    try:
        ads = parse_ads(text) if multiple else [parse_ad(text)]
    except ParseError as problem:
        raise GatewayError(f"{source}: {problem}") from None
    if not any(ads):
        raise GatewayError(f"{source} has no ad in it.")
    if not multiple and (names := {ad.string("Name") for ad in parse_ads(text)} - {""}) and len(names) > 1:
        raise UsageError(f"{source} has {len(names)} ads. Add -multiple to send them all.")
    return ads


def _query(ad: ClassAd, kind: str) -> dict[str, str]:
    kind = kind or ad.string("TargetType")
    if not kind or not ("Name" in ad or "Requirements" in ad):
        raise GatewayError("say which ads to remove: give a TargetType, and a Name or Requirements.")
    if "Requirements" not in ad:
        return {"type": kind, "constraint": f"Name == {unparse_old(ad['Name'])}"}
    return {"type": kind, "constraint": unparse_old(ad["Requirements"])}
