"""Measure the gateway, HTCondor and bare Slurm in one run, and judge each figure by its target."""

import argparse
import json
import os
import sys
import traceback
from contextlib import closing
from pathlib import Path

from benchmarks import page
from benchmarks.lab import CONTESTANTS, Lab
from benchmarks.measures import MEASURES, USUAL
from benchmarks.report import HEADING, Result, results_of


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="measures:\n"
        + "\n".join(f"  {name:<12}{each.run.__doc__}" for name, each in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="default: all but soak")
    parser.add_argument(
        "--only",
        default=",".join(CONTESTANTS),
        type=lambda text: text.split(","),
        help=f"any of {','.join(CONTESTANTS)} (default: %(default)s)",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count, for a quick trial")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results here")
    parser.add_argument(
        "--publish", action="store_true", help="write docs/performance.md, as a full run does"
    )
    options = parser.parse_args()
    if unknown := (set(options.measures) - set(MEASURES)) | (set(options.only) - set(CONTESTANTS)):
        parser.error(f"no such measure or contestant: {', '.join(sorted(unknown))}")
    if not options.scale > 0:
        parser.error("--scale must be above 0")
    if os.geteuid():
        parser.error("starting Slurm needs root")
    return options


def main() -> int:
    options = parse_arguments()
    results: list[Result] = []
    broken = []
    with closing(Lab(options.only, options.scale)) as lab:
        setting = lab.describe()
        print(
            ", ".join(f"{name}: {value}" for name, value in setting.items()), HEADING, sep="\n\n", flush=True
        )
        for name in options.measures or USUAL:
            samples = []
            try:
                for sample in MEASURES[name].run(lab):
                    samples.append(sample)
            except Exception:  # The figures so far, and the other measures, are still worth having.
                traceback.print_exc()
                broken.append(name)
            found = results_of(name, MEASURES[name].rows, samples)
            print(f"{name} (BROKE OFF)" if name in broken else name, *found, sep="\n", flush=True)
            results += found
    if options.publish or not (options.measures or options.scale != 1):
        page.publish(setting, results)
    if options.json:
        report = {"version": 1, **setting, "broken": broken, "rows": [row.as_json() for row in results]}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return 1 if broken or any(result.verdict == "missed" for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
