"""Which group of an attribute a reader must hear of first."""

from typing import NamedTuple

from ruler_dist.results.measurement import GroupRate, Measurement, Slice

FOUR_FIFTHS = 0.8


class Disparity(NamedTuple):
    """A group beside its reference.

    ``clear`` counts the attribute's groups whose ratio is clearly below four fifths. If there are
    any, ``rate`` is one of them.
    """

    rate: GroupRate
    reference: GroupRate
    clear: int

    @property
    def may_be_chance(self) -> bool:
        low, high = self.rate.ratio_bounds
        return low <= 1 <= high

    @property
    def is_wide(self) -> bool:
        """Whether the gap is no chance, and an estimate of the ratio is below four fifths."""
        return self.rate.ratio_bounds[1] < 1 and self.rate.least_ratio < FOUR_FIFTHS


def lowest_ratio(measurement: Measurement, attribute: str) -> Disparity | None:
    """The lowest of the ratios that are surest to be low, so that no chance one hides them."""
    reference = measurement.reference(attribute)
    rates = [
        each
        for each in measurement.rates(attribute)
        if each is not reference and each.ratio is not None
    ]
    if reference is None or not rates:
        return None
    clear = [each for each in rates if each.ratio_bounds[1] < FOUR_FIFTHS]
    lower = [each for each in rates if each.ratio_bounds[1] < 1]
    wide = [each for each in lower if each.least_ratio < FOUR_FIFTHS]
    candidates = clear or wide or lower or rates
    large = [each for each in candidates if not each.small]
    lowest = min(large or candidates, key=lambda each: each.least_ratio)
    return Disparity(lowest, reference, len(clear))


def lowest_ratios(measurement: Measurement) -> list[Disparity]:
    """One for each attribute whose groups could be compared.

    An intersection follows if it is clearly below four fifths, and below all of those.
    """
    found = (lowest_ratio(measurement, each.attribute) for each in measurement.comparisons)
    lowest = [each for each in found if each is not None]
    crossed = lowest_ratio(measurement, measurement.intersected or "")
    if crossed is None or not crossed.clear:
        return lowest
    is_worst = all(crossed.rate.least_ratio < each.rate.least_ratio for each in lowest)
    return [*lowest, crossed] if is_worst else lowest


def low_slices(measurement: Measurement) -> list[tuple[Slice, Disparity]]:
    """The slices in which a group is clearly below four fifths of another, the lowest first.

    That group may be the whole's reference, and then the ratio is above one.
    """
    found = []
    for part in measurement.slices:
        within = measurement.of_slice(part)
        for rate in part.groups:
            low, high = rate.ratio_bounds
            reference = within.reference(rate.attribute)
            if reference and (high < FOUR_FIFTHS or low > 1 / FOUR_FIFTHS):
                found.append((min(high, 1 / low if low else high), part, rate, reference))
    found.sort(key=lambda each: each[0])
    return [(part, Disparity(rate, reference, 1)) for _, part, rate, reference in found]


def is_low_the_other_way(measurement: Measurement, disparity: Disparity) -> bool:
    """Where no class is known to be favourable: whether the others' ratio is below four fifths.

    Denial rates of 90% and 80% are close, and the approval rates behind them are not.
    """
    if measurement.favourable is not None or measurement.is_regression:
        return False
    rates = measurement.rates(disparity.rate.attribute)
    pairs = len(rates) * (len(rates) - 1) / 2
    rest = 1 - (disparity.reference.selected or 0)
    return any(
        rest < FOUR_FIFTHS * (1 - (each.selected or 0))
        for each in rates
        if each.p_value is not None and each.p_value * pairs < 0.05
    )
