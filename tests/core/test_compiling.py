import subprocess
import sys

import pytest

OUTER = """
from inner import number
from ruler_dist.core.compiling import kernel

@kernel
def outer():
    return number()

print(outer(), len(outer.stats.cache_hits))
"""
INNER = (
    "from ruler_dist.core.compiling import subroutine\n@subroutine\ndef number():\n    return {}\n"
)


@pytest.mark.slow
def test_a_kernel_is_cached_until_a_subroutine_changes(tmp_path):
    def run(number):
        (tmp_path / "inner.py").write_text(INNER.format(number))
        return subprocess.check_output([sys.executable, tmp_path / "outer.py"], text=True).split()

    (tmp_path / "outer.py").write_text(OUTER)
    assert [run(1), run(1), run(22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
