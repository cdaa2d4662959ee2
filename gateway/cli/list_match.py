"""gw list-match"""

from gateway.cli.common.sources import first_jobs
from gateway.cli.options import Arguments, Usage, UsageError
from gateway.cli.output.table import Column, Row, print_table
from gateway.client import Client, GatewayError
from gateway.jobs.ids import parse_id

USAGE = Usage(
    "Rank the named sites for a job, as `grid_resource = any` would",
    "FILE | JOB",
    examples=["gw list-match job.sub", "gw list-match job.jdl", "gw list-match 12.0"],
)
BROKERED = ("universe = grid", "grid_resource = any")


def main(arguments: Arguments) -> int:
    if len(arguments.words) != 1:
        raise UsageError("name a submit file, a JDL file or a job. See `gw help list-match`.")
    client, (word,) = Client(), arguments.words
    job = client.job(word) if parse_id(word) else next(first_jobs(word, BROKERED), None)
    if job is None:
        raise GatewayError(f"{word} queues no job.")
    if not (sites := client.request("POST", "sites/match", {"ad": job.flattened().to_wire()})["sites"]):
        raise GatewayError("there are no sites. Add one with `gw site add`.")
    print_table([Column("SITE"), Column("VERDICT")], (Row([site["site"], site["verdict"]]) for site in sites))
    return 0 if sites[0]["matches"] else 1
