"""A user-defined prior of any shape gives the reference value, within the stated error."""

import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesfactor_py as bf

X = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, -4.6, 3.4]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(40)


def compute_t_likelihood_ratio(delta, t=2.2, n=20):
    return stats.nct.pdf(t, n - 1, delta * np.sqrt(n)) / stats.t.pdf(t, n - 1)


def compute_interval_means(function, low, high):
    """Return the mean of a smooth `function` over each short interval (low, high)."""
    low, high = np.asarray(low)[..., None], np.asarray(high)[..., None]
    return function(low + (high - low) * (NODES + 1) / 2) @ WEIGHTS / 2


def compute_normal_expectation(function, mean, sd):
    edges = np.arange(-8, 9)
    return compute_interval_means(
        lambda z: function(mean + sd * z) * stats.norm.pdf(z), edges[:-1], edges[1:]
    ).sum()


def make_mixture(components):
    normals = [stats.Normal(mu=mean, sigma=sd) for _, mean, sd in components]
    return stats.Mixture(normals, weights=[weight for weight, _, _ in components])


def assert_within_stated_error(result, expected_log_bf):
    error = np.ravel(result.error)[0]
    assert abs(np.ravel(result.log_bf)[0] - expected_log_bf) <= error < 1e-6


@pytest.mark.parametrize(
    "components",
    [
        [(0.5, 0, 1e-4), (0.5, 0.5, 0.3)],
        [(0.2, 0.731, 1e-9), (0.8, -0.2, 0.1)],
        [(0.3, -0.4, 0.01), (0.3, 0.17, 1e-3), (0.4, 0.9, 1e-6)],
        [(1 - 1e-12, -1.2, 0.01), (1e-12, 0.53, 1e-7)],
    ],
)
def test_mixture_prior_equals_weighted_sum_of_components(components):
    expected = sum(
        weight * compute_normal_expectation(compute_t_likelihood_ratio, mean, sd)
        for weight, mean, sd in components
    )
    assert_within_stated_error(
        bf.ttest_tstat(2.2, 20, prior=make_mixture(components)), np.log(expected)
    )


def test_detects_narrow_spike_at_undeclared_location():
    prior = stats.rv_histogram(([2, 1, 2], [-1, 0.3123, 0.3123 + 1e-11, 1.5]), density=False)
    means = compute_interval_means(
        compute_t_likelihood_ratio, [-1, 0.3123, 0.3123], [0.3123, 0.3123, 1.5]
    )
    assert_within_stated_error(
        bf.ttest_tstat(2.2, 20, prior=prior), np.log(means @ [0.4, 0.2, 0.4])
    )


@pytest.mark.parametrize("bins", [3, 40, 500])
def test_histogram_prior_equals_sum_over_bins(bins):
    rng = np.random.default_rng(bins)
    edges = np.sort(rng.uniform(0, 1, bins + 1))
    counts = rng.integers(0, 5, bins) + (np.arange(bins) == 0)
    prior = stats.rv_histogram((counts, edges), density=False)()
    bin_probabilities = counts / counts.sum()
    expected = bin_probabilities @ compute_interval_means(
        compute_t_likelihood_ratio, edges[:-1], edges[1:]
    )
    assert_within_stated_error(bf.ttest_tstat(2.2, 20, prior=prior), np.log(expected))
    expected = bin_probabilities @ compute_interval_means(
        lambda p: p**7 * (1 - p) ** 5 * 2**12, edges[:-1], edges[1:]
    )
    assert_within_stated_error(bf.proportionBF(7, 12, 0.5, prior=prior), np.log(expected))


@pytest.mark.parametrize("successes", [0, 1, 7, 11, 12])
@pytest.mark.parametrize(
    ("a", "b"), [(1e-6, 1e-6), (1e-3, 1e-8), (5, 1e-4), (0.02, 0.5), (1e7, 2e7), (1e5, 1)]
)
def test_extreme_beta_prior_matches_closed_form(successes, a, b):
    failures = 12 - successes
    log_rising_factorial = (
        np.log(a + np.arange(successes)).sum() + np.log(b + np.arange(failures)).sum()
    )
    marginal = log_rising_factorial - np.log(a + b + np.arange(12)).sum()
    expected = marginal - successes * np.log(0.3) - failures * np.log(0.7)
    assert_within_stated_error(
        bf.proportionBF(successes, 12, 0.3, prior=stats.beta(a, b)), expected
    )


@pytest.mark.parametrize("shape", [1e-6, 0.01, 0.5])
def test_prior_with_mass_at_support_bounds_matches_quadrature(shape):
    def compute_expected(ratio):
        endpoint_mean = (ratio(0.2) + ratio(0.7)) / 2

        def compute_residual(u):  # from the linear interpolant, whose mean is known
            interpolant = (1 - u) * ratio(0.2) + u * ratio(0.7)
            return (ratio(0.2 + u / 2) - interpolant) * stats.beta.pdf(u, shape, shape)

        return np.log(endpoint_mean + integrate.quad(compute_residual, 0, 1, epsabs=1e-11)[0])

    prior = stats.beta(shape, shape, 0.2, 0.5)
    assert_within_stated_error(
        bf.ttest_tstat(2.2, 20, prior=prior), compute_expected(compute_t_likelihood_ratio)
    )
    binomial = compute_expected(lambda p: p**7 * (1 - p) ** 5 * 2**12)
    assert_within_stated_error(bf.proportionBF(7, 12, 0.5, prior=prior), binomial)


@pytest.mark.parametrize("alpha", [1e-5, 0.1, 400])
def test_stretched_beta_prior_matches_closed_form(alpha):
    y, x = np.array(X), np.arange(10.0) ** 2
    r = np.corrcoef(y, x)[0, 1]
    expected = special.betaln(0.5, alpha + 4.5) - special.betaln(0.5, alpha)
    expected += np.log(special.hyp2f1(4.5, 4.5, alpha + 5, r * r))
    assert_within_stated_error(
        bf.correlationBF(y, x, prior=stats.beta(alpha, alpha, -1, 2)), expected
    )


def test_new_scipy_distributions_equal_frozen_distributions():
    for new, frozen in [
        (stats.Normal(mu=0.3, sigma=0.1), stats.norm(0.3, 0.1)),
        (stats.Uniform(a=-0.2, b=0.9), stats.uniform(-0.2, 1.1)),
        (stats.truncate(stats.Normal(), lb=0), stats.halfnorm()),
        (0.1 * stats.make_distribution(stats.gamma)(a=0.3), stats.gamma(0.3, scale=0.1)),
    ]:
        assert_within_stated_error(bf.ttestBF(X, prior=new), bf.ttestBF(X, prior=frozen).log_bf[0])


def test_handles_discontinuity_inside_declared_support():
    """A Pearson III distribution with a skew of 2 is an exponential."""
    expected = bf.ttestBF(X, prior=stats.expon(0.1, 0.3)).log_bf[0]
    assert_within_stated_error(bf.ttestBF(X, prior=stats.pearson3(2, 0.4, 0.3)), expected)


@pytest.mark.filterwarnings("error")
def test_handles_prior_with_inaccurate_numerical_cdf():
    expected = bf.ttestBF(X, prior=stats.norminvgauss(1.5, -0.5)).log_bf[0]
    assert_within_stated_error(bf.ttestBF(X, prior=stats.genhyperbolic(-0.5, 1.5, -0.5)), expected)


def test_accepts_density_only_prior_if_normalised():
    class Laplace(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-np.abs(x - 0.2)) / 2

    class Unnormalised(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-np.abs(x))

    expected = bf.ttestBF(X, prior=stats.laplace(0.2)).log_bf[0]
    assert_within_stated_error(bf.ttestBF(X, prior=Laplace()()), expected)
    with pytest.raises(bf.BayesFactorError, match="integrates to 2"):
        bf.ttestBF(X, prior=Unnormalised()())


def test_bimodal_prior_is_accurate_for_data_in_tails():
    """With 10**6 trials the log likelihood is nearly quadratic, and both modes contribute."""
    components = [(0.5, 0.45, 1e-3), (0.5, 0.55, 1e-3)]
    one_mode = bf.proportionBF(500_000, 10**6, 0.5, prior=stats.norm(0.45, 1e-3)).log_bf[0]
    p = np.linspace(0.48, 0.5, 20_001)
    log_joint = 500_000 * np.log(4 * p * (1 - p)) + stats.norm.logpdf(p, 0.45, 1e-3)
    assert one_mode == pytest.approx(special.logsumexp(log_joint) + np.log(1e-6), abs=1e-7)
    assert_within_stated_error(
        bf.proportionBF(500_000, 10**6, 0.5, prior=make_mixture(components)), one_mode
    )


def test_spike_and_slab_draws_match_component_weights():
    components = [(0.5, 0, 1e-4), (0.5, 0.5, 0.3)]
    spike, slab = (
        compute_normal_expectation(compute_t_likelihood_ratio, mean, sd)
        for _, mean, sd in components
    )
    delta = bf.meta_ttestBF(2.2, 20, prior=make_mixture(components), posterior=True)["delta"]
    in_spike = np.abs(delta) < 5e-4
    assert in_spike.mean() == pytest.approx(spike / (spike + slab), abs=5e-4)
    assert np.median(np.abs(delta[in_spike])) == pytest.approx(0.6745e-4, rel=0.01)
    moment = compute_normal_expectation(lambda d: d * compute_t_likelihood_ratio(d), 0.5, 0.3)
    assert delta.mean() == pytest.approx(moment / (spike + slab), abs=5e-4)


def test_plots_posterior_concentrated_at_bound(pyplot):
    shape = 1e-6
    ax = bf.proportionBF(9, 9, 0.5, prior=stats.beta(shape, shape)).plot_posterior()
    p, density = ax.lines[1].get_data()
    np.testing.assert_allclose(density, stats.beta.pdf(p, 9 + shape, shape), rtol=1e-5)


def test_rejects_priors_without_computable_bayes_factor():
    prior_with_gap = stats.rv_histogram(([1, 0, 1], [-2, -1, 1, 2]), density=False)
    with pytest.raises(bf.BayesFactorError, match="no mass"):
        bf.ttestBF(X, prior=prior_with_gap, nullInterval=(-0.5, 0.5))
    with pytest.raises(bf.BayesFactorError, match="so near to 1"):
        bf.proportionBF(11, 12, 0.5, prior=stats.uniform(1 - 1e-12, 1e-12))
    with pytest.raises(bf.BayesFactorError, match="not normalised"):
        bf.ttestBF(X, prior=stats.vonmises(4))  # its density is periodic on the real line
    with pytest.raises(bf.DataError, match="infinite"):
        bf.correlationBF(range(8), range(8), prior=stats.uniform(-1, 2))


def test_model_identity_depends_on_prior_not_label():
    def fit_histogram_prior(counts):
        return bf.ttestBF(X, prior=stats.rv_histogram((counts, np.arange(6) / 4))())

    # These two have the same mean and SD, and so the same label.
    first, second = fit_histogram_prior([3, 1, 3, 5, 2]), fit_histogram_prior([2, 4, 0, 6, 2])
    table = bf.concat(first, second).probabilities()
    np.testing.assert_allclose(np.sort(table["bf"]), np.sort([1, float(first), float(second)]))
    for duplicate in (pickle.loads(pickle.dumps(first)), fit_histogram_prior([3, 1, 3, 5, 2])):
        assert len(bf.concat(first, second, duplicate).probabilities()) == 3
    nearly_equal = [bf.ttestBF(X, prior=stats.norm(mean, 1)) for mean in (0.3, 0.3000001)]
    assert len(bf.concat(*nearly_equal).probabilities()) == 3
