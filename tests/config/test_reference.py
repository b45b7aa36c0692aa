import re
import tomllib
from pathlib import Path

from ruler_dist.config.parsing import parse_config
from ruler_dist.config.reference import renewed
from ruler_dist.domain.variants import Variants

PAGE = (Path(__file__).parents[2] / "docs" / "config.md").read_text(encoding="utf-8")


def test_the_reference_matches_the_schema():
    assert renewed(PAGE) == PAGE


def test_the_example_is_a_config():
    example = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
    assert Variants(parse_config(tomllib.loads(example))).combinations == 73 * 2
