"""Print each claim's summary over many seeds, as a Markdown table."""

import argparse
import logging
import math
import re

from benchmarks.simulations.claims import Claim, load_claims

# The tests use the seeds from 0, which the methods were developed against.
_FIRST_SEED = 1000


def format_value(claim: Claim, value: float) -> str:
    return f"{value:.1%}" if claim.statistic == "rate" else f"{value:.3f}"


def format_bounds(claim: Claim) -> str:
    bounds = [("at least", claim.minimum), ("at most", claim.maximum)]
    return ", ".join(f"{side} {format_value(claim, bound)}" for side, bound in bounds if math.isfinite(bound))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names of the claims")
    parser.add_argument("--seeds", type=int, default=200, help="the number of cases for each claim")
    parser.add_argument("--first-seed", type=int, default=_FIRST_SEED)
    arguments = parser.parse_args()
    logging.getLogger("fuzzytx").addHandler(logging.NullHandler())
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"| Claim | Over {len(seeds)} cases | Required |\n|---|---|---|")
    for claim in load_claims():
        if re.search(arguments.pattern, claim.name):
            summary = claim.summarize(claim.measure(seeds))
            note = "" if claim.minimum <= summary <= claim.maximum else " (missed)"
            print(
                f"| {claim.description} | {format_value(claim, summary)}{note} | {format_bounds(claim)} |", flush=True
            )


if __name__ == "__main__":
    main()
