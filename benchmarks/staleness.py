"""What longer rounds cost on Adult, measured on the validation rows.

More rows in flight keep more generators busy, but they are searched with older weights.
"""

from concurrent.futures import ProcessPoolExecutor

from benchmarks import paper
from benchmarks.tables import SUMMARY, after, print_table, summary

# (method, block_rows, blocks_per_round), each with a lag of one round.
SETTINGS = [
    ("ruler", 90, 2),
    ("ruler", 450, 2),
    ("ruler", 990, 8),
    ("ruler", 990, 32),
    ("ruler-plus", 450, 2),
    ("ruler-plus", 990, 8),
    ("ruler-plus", 990, 32),
]
KEYS = ("repair.method", "repair.block_rows", "repair.blocks_per_round")


def main():
    base = paper.on_validation("adult")
    trials = {
        setting: paper.Trial("adult", base | dict(zip(KEYS, setting, strict=True)))
        for setting in SETTINGS
    }
    with ProcessPoolExecutor() as pool:
        reports = paper.run_all(pool, trials, seeds=5)
    rows = [[*setting, *summary(after(runs))] for setting, runs in reports.items()]
    print_table("Percent, over 5 seeds", ["Method", "Block", "Round", *SUMMARY], rows)


if __name__ == "__main__":
    main()
