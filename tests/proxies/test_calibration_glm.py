import numpy as np
import pytest
from scipy.special import expit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from ruler_dist.proxies.calibration_glm import CalibrationGlm, GlmInputs
from ruler_dist.stats.glm import Link

ROWS = 20_000
RNG = np.random.default_rng(0)
MERIT, PROXY = RNG.normal(size=(2, ROWS))
IS_IN = RNG.random(ROWS) < expit(2 * PROXY)
LABELS = 1.0 * (RNG.random(ROWS) < expit(MERIT - IS_IN))
SHARE = IS_IN.mean()
# A regularised network has put a part of the group's effect on the proxy.
INPUTS = GlmInputs(
    scores=(MERIT - 0.5 * expit(2 * PROXY))[:, None],
    effects=np.full((ROWS, 1), -0.5),
    control_covariates=expit(2 * PROXY)[:, None],
    indicators=IS_IN[:, None] - SHARE,
)
FITTED = CalibrationGlm(Link.LOGIT, INPUTS, LABELS, np.ones(ROWS), np.array([False]))


def test_it_is_a_logistic_regression_on_its_columns():
    design = np.column_stack([INPUTS.design, INPUTS.indicators])
    theirs = GLM(LABELS, design, families.Binomial()).fit(cov_type="HC0")
    assert FITTED.effects == pytest.approx(theirs.params[-1:], abs=1e-3)
    assert FITTED.expected(INPUTS) == pytest.approx(theirs.fittedvalues, abs=1e-3)
    assert np.sqrt(np.diag(FITTED.covariance)) == pytest.approx(theirs.bse[:-1], rel=0.01)


def test_it_gives_the_group_its_effect_back():
    assert FITTED.effects == pytest.approx([-1], abs=0.1)
    truth = SHARE * expit(MERIT - 1) + (1 - SHARE) * expit(MERIT)
    assert FITTED.neutral(INPUTS) == pytest.approx(truth, abs=0.02)


def test_the_derivatives_are_those_of_the_neutral_score():
    targets = 1.0 * (np.random.default_rng(1).normal(3 * INPUTS.indicators[:, 0]) > 0)
    fit = CalibrationGlm(Link.LOGIT, INPUTS, targets, np.ones(len(targets)), np.zeros(1, bool))
    before, derivatives = Link.LOGIT.output(fit.neutral(INPUTS)), fit.derivatives(INPUTS)
    fit._coefficients[1] += 1e-6
    moved = Link.LOGIT.output(fit.neutral(INPUTS)) - before
    np.testing.assert_allclose(derivatives[:, 1], moved / 1e-6, atol=1e-4)
    assert derivatives[:, 0].mean() < 0.8
