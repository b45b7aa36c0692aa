import numpy as np
import pytest
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from ruler_dist.stats.glm import Link, Prior, fit_glm

FAMILIES = {
    Link.IDENTITY: families.Gaussian(),
    Link.LOGIT: families.Binomial(),
    Link.LOG: families.Poisson(),
}


@pytest.mark.parametrize("link", Link)
def test_a_link_is_that_of_statsmodels(link):
    outputs, theirs = np.linspace(-3, 3, 7), FAMILIES[link].link
    means = link.mean(outputs)
    assert means == pytest.approx(theirs.inverse(outputs))
    assert link.output(means) == pytest.approx(outputs)
    assert link.slope(means) == pytest.approx(theirs.inverse_deriv(outputs))


@pytest.mark.parametrize("link", Link)
def test_a_fit_and_its_robust_errors_are_those_of_statsmodels(link):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(2000), rng.normal(size=(2000, 2))])
    means = link.mean(design @ [0.2, 0.7, -0.4])
    if link == Link.LOGIT:
        targets = 1.0 * (rng.random(2000) < means)
    else:  # The variance is not the family's, so only the sandwich gets it right.
        targets = means * rng.exponential(size=2000)
    flat = Prior(np.zeros(3), np.full(3, 1e-9))
    coefficients, covariance = fit_glm(link, design, targets, np.ones(2000), flat)
    theirs = GLM(targets, design, FAMILIES[link]).fit(cov_type="HC0")
    assert coefficients == pytest.approx(theirs.params, abs=1e-3)
    assert np.sqrt(np.diag(covariance)) == pytest.approx(theirs.bse, rel=0.01)


def test_a_prior_and_weights_give_weighted_ridge_regression():
    rng = np.random.default_rng(1)
    design, targets, weights = rng.normal(size=(20, 2)), rng.normal(size=20), rng.random(20)
    prior = Prior(np.array([1.0, -1.0]), np.array([5.0, 0.5]))
    expected = np.linalg.solve(
        design.T @ np.diag(weights) @ design + np.diag(prior.precision),
        design.T @ (weights * targets) + prior.precision * prior.mean,
    )
    assert fit_glm(Link.IDENTITY, design, targets, weights, prior)[0] == pytest.approx(expected)
