"""python -m benchmarks.speed [PART ...] prints Markdown tables; with no part, the ratios."""

import argparse

from benchmarks.speed import crowd, features, neighbours, ratios, stages
from benchmarks.speed.rig import running

GROUPS = {
    "ratios": [
        ratios.large, ratios.ids, ratios.as_json, ratios.small, crowd.crowd, ratios.poll, ratios.growth,
        ratios.gate, ratios.busy, ratios.cold, ratios.payload,
    ],
    "features": [features.many, features.wide, features.long, features.kinds],
    "neighbours": [neighbours.neighbours],
    "stages": [stages.stages],
}  # fmt: skip
NAMES = [*GROUPS, *(part.__name__ for parts in GROUPS.values() for part in parts if len(parts) > 1)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["ratios"], metavar="PART", help=", ".join(NAMES))
parser.add_argument("--looks", type=int, default=10_000, help="for growth; 100,000 take several minutes")
arguments = parser.parse_args()
wanted = set(arguments.parts)
if unknown := wanted - set(NAMES):
    parser.error(f"there is no part {', '.join(sorted(unknown))}")
if "cold" in wanted:
    wanted.add("ids")  # It restarts on those units.

with running() as rig:
    print("| work | time | baseline | its time | ratio | target |\n|---|---|---|---|---|---|")
    for group, parts in GROUPS.items():
        for part in parts:
            if wanted & {group, part.__name__}:
                for line in part(rig, arguments.looks) if part is ratios.growth else part(rig):
                    print(line, flush=True)
