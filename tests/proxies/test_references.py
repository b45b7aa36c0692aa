"""The propensity and the references, in a world whose true probabilities are known."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ruler_dist.config.schema import Feature
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.proxies.cross_fitting import cross_fit
from ruler_dist.proxies.design import DesignMatrix, FeatureFilter
from ruler_dist.proxies.memberships import OTHERS, Memberships
from ruler_dist.proxies.propensity import Propensity, propensity_training_set
from ruler_dist.proxies.references import References
from ruler_dist.proxies.target_encoding import Targets
from ruler_dist.stats.folds import folds_of

ROWS = 8000
RNG, STREAM = np.random.default_rng(0), seeded(0, "test")
MERIT, PROXY = RNG.normal(size=(2, ROWS))
PROPENSITY = expit(1.5 * PROXY - 1)
GROUP = 1 * (RNG.random(ROWS) < PROPENSITY)
LABELS = 1 * (RNG.random(ROWS) < expit(MERIT - GROUP))
FEATURES = np.column_stack([GROUP, MERIT, PROXY]).astype(np.float32)
NUMBER = Feature(type="float", min=-5, max=5, step=0.1)
DOMAIN = Domain(
    {"sex": Feature(type="category", values=("m", "f")), "merit": NUMBER, "proxy": NUMBER}
)
VARIANTS = Variants.of(DOMAIN, ("sex",), ())
INDICATORS, WEIGHTS = 1.0 * GROUP[:, None], np.ones(ROWS)


@pytest.fixture(scope="module")
def references():
    return References(VARIANTS, Rows(FEATURES, LABELS), GROUP[:, None], 1, STREAM, map)


def test_the_design_has_standard_scores_of_what_may_be_read():
    targets = Targets(INDICATORS, WEIGHTS, folds_of(ROWS, STREAM))
    design, matrix = DesignMatrix.fit(
        VARIANTS, FEATURES, targets, FeatureFilter(without=("proxy",))
    )
    assert design.sources == ["merit"]
    assert matrix[:, 0] == pytest.approx((MERIT - MERIT.mean()) / MERIT.std(), abs=1e-5)


def test_small_groups_are_pooled_and_the_largest_has_no_column():
    groups = np.repeat([0, 1, 2, 3, -1], [40, 100, 20, 20, 50])[:, None]
    memberships = Memberships.of(groups, 1)
    assert (memberships.largest, memberships.listed) == ((1,), ((0, 0), (0, OTHERS)))
    assert memberships.indicators(groups).sum(axis=0).tolist() == [40, 40]


def test_no_network_sees_the_targets_of_the_fold_that_it_predicts():
    folds = folds_of(500, STREAM)

    def outputs(indicators):
        training_set = propensity_training_set(FEATURES[:500, 1:], indicators, WEIGHTS[:500])
        return cross_fit(training_set, folds, STREAM, map)[1][:, 0]

    flipped = np.where(folds[:, None] == 0, 1 - INDICATORS[:500], INDICATORS[:500])
    assert ((outputs(INDICATORS[:500]) == outputs(flipped)) == (folds == 0)).all()


def test_the_propensity_is_the_true_one_and_its_correction_shifts_by_it():
    fitted = Propensity.fit(VARIANTS, FEATURES, INDICATORS, WEIGHTS, FeatureFilter(), STREAM)
    assert np.abs(fitted.held_out[:, 0] + GROUP.mean() - PROPENSITY).mean() < 0.02
    correction = replace(fitted.correction(np.array([2.0])), direction=[1.0])
    shift = correction.shift(FEATURES, correction.arrays(DOMAIN.names))
    assert shift == pytest.approx(2 * fitted.of(FEATURES), abs=1e-4)


def test_the_references_put_the_effect_on_the_group_and_none_on_its_proxy(references):
    truth = GROUP.mean() * expit(MERIT - 1) + (1 - GROUP.mean()) * expit(MERIT)
    assert references.effects == pytest.approx([-1], abs=0.15)
    assert np.abs(expit(references.held_out.neutral) - truth).mean() < 0.015


def test_their_auc_is_that_of_the_true_propensity(references):
    assert references.auc(0, 1, 0) == pytest.approx(roc_auc_score(GROUP, PROPENSITY), abs=0.005)
    assert references.can_distinguish(0, 1, 0)
