"""Compile the kernels with no card, and print what each takes of one, as JSON.

It runs in a process of its own, since it puts a stand-in in the place of Triton's driver.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import torch
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.runtime import driver

from ruler_dist.config.parsing import parse_config
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.task import Task
from ruler_dist.domain.variants import Variants
from ruler_dist.engines.networks.mlp import MLP, PAPER_HIDDEN, new_state
from ruler_dist.engines.triton import kernels
from ruler_dist.engines.triton.launches import Launches
from ruler_dist.engines.triton.packing import Packing

CATEGORIES = dict(work=9, school=16, marriage=7, job=15, role=6, race=5, sex=2, country=42)  # noqa: C408


@dataclass
class Card:
    capability: int

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


class Compiling(Launches):
    """Compiles for the very arguments of each launch."""

    def _launch(self, kernel, grid, *arguments, **fixed):
        net = self._weights, *self._layout
        options = {"SHAPE": self._shape, **fixed, **kernels.OPTIONS}
        compiled = kernel.warmup(net, *arguments, grid=grid, **options)
        with tempfile.NamedTemporaryFile(suffix=".ptx") as file:
            file.write(compiled.asm["ptx"].encode())
            file.flush()
            target = re.search(r"\.target (\w+)", compiled.asm["ptx"])[1]
            assembler = get_ptxas(compiled.metadata.target.arch).path
            command = assembler, "-v", "--fmad=false", f"--gpu-name={target}"
            said = subprocess.run(
                [*command, file.name, "-o", "/dev/null"], capture_output=True, text=True, check=True
            ).stderr
        usage = {
            "kernel": compiled.name,
            "target": target,
            "registers": int(re.search(r"Used (\d+) registers", said)[1]),
            "spilled": sum(map(int, re.findall(r"(\d+) bytes spill", said))),
            "shared": compiled.metadata.shared,
        }
        print(json.dumps(usage))


def adult(name):
    """The shape of raw Adult's network, with one-hot categories, or of the paper's."""
    encode, hidden = ({"encode": "onehot"}, (64, 32)) if name == "raw" else ({}, PAPER_HIDDEN)
    numbers = ["age", *"abcde"] if name == "raw" else ["age", *"abc"]
    features = {each: {"type": "integer", "min": 17, "max": 90} for each in numbers}
    for each, size in CATEGORIES.items():
        features[each] = {"type": "category", "values": list(range(size)), **encode}
    config = parse_config({"data": {"sensitive": ["age", "race", "sex"]}, "features": features})
    encoding, variants = Encoding.of(config.features), Variants(config)
    state = new_state([encoding.width, *hidden, 1], Stream(0))
    packing = Packing(MLP.of(state, encoding.width, "Adult"), (), encoding, variants)
    launches = Compiling(packing, variants, Task(), "cpu")
    launches.load(state)
    return launches, variants


if __name__ == "__main__":
    driver.set_active(Card(int(sys.argv[2])))
    launches, variants = adult(sys.argv[1])
    rows = torch.tensor(variants.domain.draw(Stream(0), 0, 64))
    launches.count_draws(Stream(0), 0, 64)
    launches._judge(rows, 0, 64, torch.zeros(5, 64, dtype=torch.int8), drawn=False)
    launches.variant_logits(rows, torch.tensor(variants.full_table))
