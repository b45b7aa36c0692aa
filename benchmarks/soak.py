"""Fifty seeded kills during repairs on a head and two nodes, against the unbroken runs' bytes.

An actor or a node is killed inside a call. A driver is killed a moment later, and then resumed.
"""

import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.cases import result, write_loans
from tests.cluster.rig import WORK, Command, run, two_nodes, until

RUNS, KILLS_PER_RUN = 10, 5
EPOCHS = 500  # A run must outlast its kills.


def wait_for_training(rig, command):
    def trains():
        assert command.process.poll() is None, f"The run ended before its kills:\n{command.log}"
        return rig.at_work(WORK["trainer"])

    until(trains, pause=0)


def broken_run(rig, repair, chance, kills, folder):
    options = ("--address", rig.address, "--resume")
    command = Command(*repair, *options, cwd=folder)
    for _ in range(KILLS_PER_RUN):
        victim, losses = chance.choice([*WORK, "node", "driver"]), command.log.count("Lost")
        command.wait_for("Waiting for")
        wait_for_training(rig, command)
        time.sleep(chance.uniform(0, 1.5))
        if victim == "driver":
            assert command.process.poll() is None, command.log
            assert rig.actors(), command.log
            command.process.kill()
            command.process.communicate()
            until(lambda: not rig.actors())
            command = Command(*repair, *options, f"--workers={chance.choice([1, 2])}", cwd=folder)
        else:
            work = WORK.get(victim, WORK["generator"])
            rig.kill_at_work(command, work, whole_node=victim == "node")
            if victim == "node":
                rig.add_node()
            command.wait_for("Lost", losses + 1)
        kills[victim] += 1
    command.finish()


def main():
    chance, kills, matched = random.Random(0), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch, two_nodes() as rig:
        config = write_loans(folder := Path(scratch))
        for seed in range(RUNS):
            method = chance.choice(["ruler", "ruler-plus"])
            repair = ("repair", config, f"--method={method}", f"--seed={seed}", "--device=cpu")
            repair += (f"--epochs={EPOCHS}", "--samples=1e4")
            run(*repair, f"--out=whole{seed}", cwd=folder)
            broken_run(rig, (*repair, f"--out=broken{seed}"), chance, kills, folder)
            matched += result(folder / f"broken{seed}") == result(folder / f"whole{seed}")
    print(f"{matched} of {RUNS} runs matched, after {kills.total()} kills: {dict(kills)}")
    return matched < RUNS


if __name__ == "__main__":
    raise SystemExit(main())
