"""Large audits through the command, on two Ray workers: an exact count, and a billion draws."""

import tempfile

from benchmarks import paper
from benchmarks.scale import watch
from benchmarks.tables import print_table


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder, paper.Trial("adult").finished() as run:
        bank = paper.folder("bank") / "config.toml", "--weights", paper.published("bank")
        for name, arguments in {
            "Bank, `--exact`": (*bank, "--exact"),
            "Repaired Adult, `--samples 1e8`": (run.location, "--samples=1e8"),
            "Repaired Adult, `--samples 1e9`": (run.location, "--samples=1e9"),
        }.items():
            result, seconds, peaks = watch(("estimate", *arguments, "--population=domain"), folder)
            entry = result["unfairness"][-1]
            memory = (f"{peaks[role] / 1e6:.0f} MB" for role in ("Driver", "Generator"))
            rows.append(
                [name, f"{entry['count']:,} of {entry['total']:,}", f"{seconds:.0f} s", *memory]
            )
    print_table("Time and peak private memory", ["", "IDIs", "Time", "Driver", "Generator"], rows)


if __name__ == "__main__":
    main()
