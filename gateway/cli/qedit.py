"""gw qedit"""

from collections.abc import Iterator
from itertools import takewhile

from gateway.classad import ClassAd, ParseError, is_attribute_name, parse_old
from gateway.cli.common.selecting import CONSTRAINT, FOREIGN_FLAGS, is_id, select
from gateway.cli.common.sources import read_ads
from gateway.cli.options import Arguments, Flag, Usage, UsageError, warn
from gateway.client import Client, GatewayError
from gateway.submit import kinds
from gateway.submit.commands import COMMANDS

USAGE = Usage(
    "Set attributes of jobs in the queue",
    "[FLAGS] {JOB... | OWNER | -constraint EXPR} {NAME VALUE | NAME=VALUE}...",
    [
        CONSTRAINT,
        Flag("owner OWNER", "This owner's jobs"),
        Flag("jobids JOB...", "These jobs; the edits may follow"),
        Flag("edits FILE", "Read NAME = VALUE lines from a file, or from standard input for -"),
        Flag("dry-run", "Only say how many jobs would be changed"),
        *FOREIGN_FLAGS,
    ],
    [
        "gw qedit 12.0 RequestMemory 4096",
        "gw qedit 12 BatchQueue '\"long\"'   # a string needs ClassAd's quotes",
        "gw qedit -constraint 'JobStatus == 5' RequestMemory=8192 RequestCpus=2",
    ],
)
QUOTING = "A string needs quotes that the shell leaves in place, as in '\"text\"'."


def main(arguments: Arguments) -> int:
    words = [*arguments.all("jobids"), *arguments.words]
    names = list(takewhile(is_id, words))
    if not names and "constraint" not in arguments and "owner" not in arguments:
        names = [word for word in words[:1] if "=" not in word]
        if not names:
            raise UsageError("name the jobs to edit: ids, an owner or -constraint EXPR.")
    selection = select(names, arguments.all("constraint"))
    selection = selection._replace(owner=arguments.get("owner") or selection.owner)
    edits = ClassAd()
    for ad in (ad for path in arguments.all("edits") for ad in read_ads(path)):
        edits.update(ad)
    for name, text in _assignments(words[len(names) :]):
        try:
            edits[name] = parse_old(text)
        except ParseError as problem:
            raise UsageError(f"Update aborted, illegal value for {name}: {problem}. {QUOTING}") from None
        warn(*_slips(name, text))
    if not edits:
        raise UsageError("name an attribute and its value, as in `gw qedit 12.0 RequestMemory 4096`.")
    client, dry_run = Client(), "dry-run" in arguments
    if dry_run:
        jobs = sum(1 for _ in client.values(["ProcId"], *selection.ids, **selection.filters))
    else:
        jobs = client.edit(edits, *selection.ids, **selection.filters).changed
    if not jobs:
        raise GatewayError(f"No jobs match the constraint: {selection.as_constraint()}")
    for name in edits:
        print(f'{"Can " * dry_run}Set attribute "{name}" for {jobs} matching jobs.')
    return 0


def _slips(name: str, text: str) -> Iterator[str]:
    """Edits that are legal, but are written as in a submit file and so would have no effect."""
    meant = next((each for each in COMMANDS.values() if each.attribute.lower() == name.lower()), None)
    if not meant and (command := COMMANDS.get(name.lower())) and command.attribute:
        yield f"{name} is a submit command. The attribute that it sets is {command.attribute}."
    takes_text = meant and meant.kind in (kinds.text, kinds.path, kinds.files, kinds.unquoted)
    if takes_text and '"' not in text and text.strip().lower() != "undefined":
        yield f"{name} takes a string, and {text.strip()} is read as an expression. {QUOTING}"


def _assignments(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        name, equals, text = word.partition("=")
        if not is_attribute_name(name := name.strip()):
            raise UsageError(f"Update aborted, {name!r} is not an attribute name.")
        if not (text := text if equals else next(rest, "")).strip():
            raise UsageError(f"Update aborted, {name} needs a value.")
        yield name, text
