"""Time and peak memory of whole Adult repairs, through the command. Linux only.

Memory is the PSS summed over the command and all its descendants, which counts shared pages once.
"""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import paper
from benchmarks.tables import print_table


def summed_pss(root):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def repair(method, workers):
    with tempfile.TemporaryDirectory() as out:
        options = f"--method={method}", f"--workers={workers}", f"--out={out}"
        command = paper.adult_command("repair", *options)
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, summed_pss(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(1)
        seconds = time.perf_counter() - start
        report = json.loads(Path(out, "report.json").read_text())
    blocks = sorted({generator["blocks"] for generator in report["generators"]})
    model = report["after"]["fingerprints"]["model"][:8]
    shares = " to ".join(dict.fromkeys(f"{count:,}" for count in (blocks[0], blocks[-1])))
    return [f"`{method}`", workers, f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB", shares, model]


def main():
    rows = [repair(method, n) for method in ("ruler-plus", "ruler") for n in (0, 2, 8)]
    header = ["Method", "Workers", "Time", "Peak PSS", "Blocks per generator", "Model's SHA-256"]
    print_table("Adult, 70 epochs", header, rows)


if __name__ == "__main__":
    main()
