import platform
import re

import numba
import numpy as np
import pytest
from llvmlite import binding

from ruler_dist.engines.fused.tiles import FROM_BIAS, RELU, TILE, product


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not binding.get_host_cpu_features().get("fma"),
    reason="looks for x86 FMA instructions",
)
def test_the_product_compiles_to_vector_fma():
    @numba.njit
    def layer(w, x, y, bias):
        product(w, (3, 1), (7, 3), x, y, FROM_BIAS, bias, RELU)

    rng = np.random.default_rng(0)
    w, x, bias = (rng.normal(size=shape).astype(np.float32) for shape in [(7, 3), (3, TILE), 7])
    y = np.empty((7, TILE), np.float32)
    layer(w.ravel(), x.ravel(), y.ravel(), bias)
    np.testing.assert_allclose(y, np.maximum(w @ x + bias[:, None], 0), atol=1e-5)
    assert re.search(r"vfmadd\d+ps\s.*%[yz]mm", layer.inspect_asm(layer.signatures[0]))
