"""`python -m benchmarks [--quick] [NAME...]`: prints each benchmark's table. Run it on an idle machine."""

import argparse
import sys
from importlib import import_module

from benchmarks.rows import markdown_table

NAMES = (
    *("startup", "importing", "round_trips", "busy_share", "overhead", "job_steps", "fidelity", "pushing"),
    *("dispatching", "listing", "many_devices", "faults", "regressions", "comparisons", "layers", "language"),
    *("language_llamacpp", "tune", "first_night"),
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}; default: all")
parser.add_argument("--quick", action="store_true", help="fewer trials, wider intervals")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"there is no benchmark {unknown.pop()!r}")
missed = False
for name in arguments.names or NAMES:
    rows = import_module(f"benchmarks.{name}").run(arguments.quick)
    print(f"## {name}\n\n{markdown_table(rows)}\n", flush=True)
    missed |= any(row.met is False for row in rows)
sys.exit(int(missed))
