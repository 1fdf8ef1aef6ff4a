"""Prints the median of each figure, from lines of `WORKLOAD CONTENDER JSON` on stdin."""

import json
import sys
from collections import defaultdict
from statistics import median

COLUMNS = [
    "first_create_s",
    "wait_mean_s",
    "idle_core_s",
    "vms_booted",
    "vms_unused",
    "vms_left",
    "jobs_restarted",
    "jobs_unfinished",
    "nova_calls",
    "cpu_s",
    "peak_rss_mib",
]


def main() -> None:
    runs: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for line in sys.stdin:
        workload, contender, figures = line.split(" ", 2)
        runs[workload, contender].append(json.loads(figures))
    print("workload contender runs", *COLUMNS)
    for names, each in sorted(runs.items()):
        values = ([run[column] for run in each if run.get(column) is not None] for column in COLUMNS)
        print(*names, len(each), *(f"{median(some):g}" if some else "-" for some in values))


if __name__ == "__main__":
    main()
