"""Seeded mishaps during repairs on a head and two nodes, against the unbroken runs' bytes.

An actor, one of two trainers or a node is killed inside a call. A driver is killed a moment later,
and then resumed. A node joins. The store that holds the data and the run answers 503 for 30 s.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from ruler_dist.core.storage import Location
from tests.cases import result, write_loans
from tests.runtime.rig import WORK, Command, run, two_nodes, until
from tests.runtime.store import s3_server

MISHAPS = [*WORK, "node", "driver", "join", "store"]
# A run must outlast its mishaps. Two trainers are slower, on so small a network.
EPOCHS = {1: 700, 2: 250}


def wait_for_training(rig, command):
    def trains():
        assert command.process.poll() is None, f"The run ended before its kills:\n{command.log}"
        return rig.at_work(WORK["trainer"])

    until(trains, pause=0)


def broken_run(rig, store, repair, chance, folder):
    options = ("--address", rig.address, "--resume")
    command = Command(*repair, *options, cwd=folder)
    for mishap in chance.sample(MISHAPS, len(MISHAPS)):
        command.wait_for("Waiting for")
        wait_for_training(rig, command)
        time.sleep(chance.uniform(0, 1.5))
        assert command.process.poll() is None, command.log
        if mishap == "driver":
            command.process.kill()
            command.process.wait()
            until(lambda: not rig.actors())
            command = Command(*repair, *options, cwd=folder)
        elif mishap == "join":
            rig.add_node()
            command.wait_for("has grown")
        elif mishap == "store":
            refused = store.refused
            store.fail(30)
            time.sleep(30)
            assert store.refused > refused
        else:
            losses, work = command.log.count("Lost"), WORK.get(mishap, WORK["generator"])
            rig.kill_at_work(command, work, nodes=rig.nodes if mishap == "node" else ())
            command.wait_for("Lost", losses + 1)
            if mishap == "node":
                rig.add_node()
    command.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    runs, chance, matched = parser.parse_args().runs, random.Random(0), 0
    with tempfile.TemporaryDirectory() as scratch, s3_server(folder := Path(scratch)) as store:
        config = write_loans(folder)
        Location("s3://bank/loans.parquet").write((folder / "loans.parquet").read_bytes())
        for seed in range(runs):
            method, trainers = ("ruler-plus", "neutral", "ruler")[seed % 3], 1 + seed % 2
            repair = ("repair", config, f"--method={method}", f"--seed={seed}", "--device=cpu")
            repair += (f"--epochs={EPOCHS[trainers]}", f"--trainers={trainers}", "--samples=1e4")
            repair += ("--set=data.train=s3://bank/loans.parquet",)
            run(*repair, f"--out=whole{seed}", cwd=folder)
            with two_nodes() as rig:
                broken_run(rig, store, (*repair, f"--out=s3://bank/{seed}"), chance, folder)
            matched += result(f"s3://bank/{seed}") == result(folder / f"whole{seed}")
    print(f"{matched} of {runs} runs matched, each after: {', '.join(MISHAPS)}")
    return matched < runs


if __name__ == "__main__":
    raise SystemExit(main())
