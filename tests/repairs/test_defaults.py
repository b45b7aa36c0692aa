import pytest

from ruler_dist.config.schema import Repair
from ruler_dist.repairs.methods import METHODS
from ruler_dist.repairs.methods.ruler_plus import RulerPlus


@pytest.mark.parametrize(
    ("method", "rows", "expected"),
    [
        # (epochs, learning_rate, weight_decay, block_rows, blocks_per_round)
        ("ruler-plus", 100, (1000, 0.015, 0.025, 90, 8)),
        ("ruler-plus", 640, (250, 0.015, 0.025, 90, 8)),
        ("ruler-plus", 32_000, (70, 0.003, 0.0005, 990, 8)),
        ("ruler-plus", 10**7, (70, 0.003, 0.0005, 5760, 8)),
        ("blind", 640, (250, 0.015, 0.025, 128, 8)),
        ("ruler", 640, (70, 0.003, 0.0005, 90, 2)),
        ("ruler", 32_000, (70, 0.003, 0.0005, 450, 2)),
    ],
)
def test_defaults_follow_the_rows(method, rows, expected):
    got = METHODS[method].resolve(Repair(), rows, 8)
    sizes = got.block_rows, got.blocks_per_round
    assert (got.epochs, got.learning_rate, got.weight_decay, *sizes) == expected


def test_given_settings_stay_even_when_zero():
    got = RulerPlus.resolve(Repair(weight_decay=0, epochs=3), 640, 8)
    assert (got.weight_decay, got.epochs) == (0, 3)
