"""The aims. A new ratio is a class here, a line in RATIO_AIMS and a key in the schema."""

from ruler_dist.repairs.solver.aims.ratios import FprRatio, RatioAim, SelectionRatio, TprRatio

RATIO_AIMS: dict[str, type[RatioAim]] = {
    each.key: each for each in (SelectionRatio, TprRatio, FprRatio)
}
