"""The simple tests against reference values, at extreme inputs, and against quadrature."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesfactor_py as bf
from tests.helpers import load_reference_values

INF = np.inf
SIZES = [2, 3, 5, 24, 26, 100, 10**4, 10**7]


@pytest.mark.parametrize("case", load_reference_values("simple_tests"), ids=lambda case: case["id"])
def test_log_bf_matches_reference_values(case):
    arguments = dict(case["args"])
    if "nullInterval" in arguments:
        arguments["nullInterval"] = [float(bound) for bound in arguments["nullInterval"]]
    if case["function"] == "meta_ttestBF":
        arguments["heterogeneity"] = False  # the reference values are for a fixed effect
    result = getattr(bf, case["function"])(**arguments)
    np.testing.assert_allclose(np.ravel(result.log_bf), case["log_bf"], atol=1e-7, rtol=1e-10)
    deviation = np.abs(np.ravel(result.log_bf) - case["log_bf"])
    assert (deviation <= 3 * np.ravel(result.error) + 1e-14 * np.abs(case["log_bf"])).all()


def make_correlated_samples(r, n):
    x, noise = np.linalg.qr(np.c_[np.ones(n), np.random.default_rng(0).normal(size=(n, 2))])[0].T[
        1:
    ]
    return r * x + np.sqrt(1 - r * r) * noise, x


def assert_partition_averages_to_unrestricted(log_bfs, mass, unrestricted):
    assert np.isfinite(log_bfs).all()
    assert special.logsumexp(log_bfs, b=[mass, 1 - mass]) == pytest.approx(
        unrestricted, abs=1e-6, rel=1e-9
    )


@pytest.mark.parametrize("n", SIZES)
def test_t_test_interval_and_complement_average_to_unrestricted(n):
    for t, interval in itertools.product(
        [0, 0.3, -2, 8, -50, 500, 1e4], [(0, INF), (-0.2, 0.1), (1, 3)]
    ):
        sides = [
            bf.ttest_tstat(t, n, nullInterval=interval, complement=c).log_bf for c in (False, True)
        ]
        mass = np.diff(stats.cauchy.cdf(interval, scale=2**-0.5))[0]
        assert_partition_averages_to_unrestricted(sides, mass, bf.ttest_tstat(t, n).log_bf)


@pytest.mark.parametrize("n", [3, 4, 30, 31, 1000, 10**6])
def test_correlation_interval_and_complement_average_to_unrestricted(n):
    for r in (0, -0.3, 0.8, -0.99, 0.9999):
        y, x = make_correlated_samples(r, n)
        for interval in [(0, 1), (-0.1, 0.3)]:
            mass = np.diff(stats.beta.cdf(interval, 3, 3, -1, 2))[0]
            sides = bf.correlationBF(y, x, nullInterval=interval).log_bf
            assert_partition_averages_to_unrestricted(sides, mass, bf.correlationBF(y, x).log_bf[0])


@settings(max_examples=60)
@given(
    st.sampled_from(SIZES),
    st.floats(0, 1),
    st.floats(0.01, 0.99),
    st.floats(0.05, 0.95),
    st.floats(0.2, 5),
)
def test_proportion_interval_and_complement_average_to_unrestricted(
    n, proportion, null, upper_bound, scale
):
    call = (round(proportion * n), n, null, scale)
    mass = special.expit((special.logit(upper_bound) - special.logit(null)) / scale)
    if 1e-6 < mass < 1 - 1e-6:
        sides = bf.proportionBF(*call, nullInterval=(0, upper_bound)).log_bf
        assert_partition_averages_to_unrestricted(sides, mass, bf.proportionBF(*call).log_bf[0])


def test_extreme_statistics_give_accurate_finite_values():
    assert bf.ttest_tstat(30, 20, alternative="less", simple=True) == pytest.approx(
        0.0445, abs=1e-4
    )
    assert float(bf.meta_ttestBF([8, 9, 10], [100, 150, 97], alternative="less")) == pytest.approx(
        0.0041, abs=1e-4
    )
    opposite_side = bf.correlationBF(
        *make_correlated_samples(-0.8, 200), rscale=1, alternative="greater"
    )
    assert float(opposite_side) == pytest.approx(0.0063, abs=1e-4)
    assert np.isfinite(bf.ttest_tstat(48.5, 1000, 1000).log_bf)
    assert bf.correlationBF(*make_correlated_samples(0.99, 200), rscale=1).log_bf[0] > 370
    assert bf.proportionBF(6000, 10_000, 0.5, alternative="greater").log_bf[0] == pytest.approx(
        198.22, abs=0.005
    )


def test_perfect_correlation_is_finite_only_in_small_samples():
    assert float(bf.correlationBF(range(5), np.arange(5) / 10)) == pytest.approx(3.2)
    assert float(bf.correlationBF([1, 2, 3], [6, 4, 2], rscale=1)) == pytest.approx(2)
    for n in (8, 50):
        with pytest.raises(bf.DataError, match="infinite"):
            bf.correlationBF(range(n), range(n))


def test_summary_statistic_tests_broadcast_and_match_linear_model():
    t, n = np.array([[0.5], [-3]]), np.array([10, 200, 3000])
    for settings_ in ({}, {"alternative": "less"}):
        elementwise = [[bf.ttest_tstat(a, b, 7, **settings_).log_bf for b in n] for a in t[:, 0]]
        np.testing.assert_allclose(
            bf.ttest_tstat(t, n, 7, **settings_).log_bf, elementwise, atol=1e-8
        )
    np.testing.assert_allclose(
        bf.oneWayAOV_Fstat(t**2, n, 2).log_bf, bf.ttest_tstat(t, n, n).log_bf, atol=1e-8
    )
    data = bf.datasets.load("puzzles")
    groups = [rows["RT"] for _, rows in data.groupby("ID", observed=True)]
    by_formula = bf.anovaBF("RT ~ ID", data).log_bf[0]
    assert bf.oneWayAOV_Fstat(stats.f_oneway(*groups)[0], 4, 12).log_bf == pytest.approx(
        by_formula, abs=1e-5
    )
    assert bf.linearReg_R2stat(30, [1, 2], 0.3, simple=True).shape == (2,)


def test_binomial_example_matches_published_values():
    assert float(bf.proportionBF(2, 10, 0.5, prior=stats.uniform())) == pytest.approx(
        2.07, abs=0.005
    )
    assert float(1 / bf.proportionBF(5, 10, 0.5, prior=stats.uniform())) == pytest.approx(
        2.71, abs=0.005
    )


@pytest.mark.parametrize(
    ("successes", "a", "b"), [(7, 3, 40), (12, 0.1, 0.1), (0, 0.05, 2), (5, 900, 1000)]
)
def test_beta_prior_matches_closed_form(successes, a, b):
    expected = (
        special.betaln(a + successes, b + 12 - successes)
        - special.betaln(a, b)
        - stats.bernoulli.logpmf([1, 0], 0.3) @ [successes, 12 - successes]
    )
    assert bf.proportionBF(successes, 12, 0.3, prior=stats.beta(a, b)).log_bf[0] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    "prior",
    [
        stats.norm(0.3, 0.1),
        stats.t(3, 0.35, 0.102),
        stats.uniform(0, 1),
        stats.halfnorm(scale=0.5),
        stats.triang(0.2),
    ],
)
def test_informed_t_test_matches_quadrature(prior):
    def evaluate_integrand(delta):
        return stats.nct.pdf(2.2, 19, delta * np.sqrt(20)) * prior.pdf(delta)

    expected = integrate.quad(evaluate_integrand, -1.2, 2.5, points=[0, 0.2, 0.3, 1])[
        0
    ] / stats.t.pdf(2.2, 19)
    assert bf.ttest_tstat(2.2, 20, prior=prior, simple=True) == pytest.approx(expected, rel=1e-6)


def test_default_priors_equal_explicit_distributions():
    y, x = make_correlated_samples(0.4, 25)
    informed = bf.correlationBF(y, x, prior=stats.beta(3, 3, -1, 2))
    assert float(informed / bf.correlationBF(y, x)) == pytest.approx(1, abs=1e-7)
    assert float(bf.ttestBF(y, prior=stats.cauchy(0, 2**-0.5)) / bf.ttestBF(y)) == pytest.approx(
        1, abs=1e-7
    )


def assert_matches_density(draws, grid, density):
    weight = density / density.sum()
    mean = weight @ grid
    sd = np.sqrt(weight @ (grid - mean) ** 2)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.004 * sd)
    levels = [0.025, 0.2, 0.7, 0.975]
    np.testing.assert_allclose(
        np.quantile(draws, levels),
        np.interp(levels, weight.cumsum() - weight / 2, grid),
        atol=0.01 * sd,
    )


def make_midpoint_grid(low, high):
    return low + (high - low) * (np.arange(20_000) + 0.5) / 20_000


@pytest.mark.parametrize("interval", [None, (0, 1), (-0.3, 0.1)])
@pytest.mark.parametrize("row", [0, -1])
def test_posteriors_match_quadrature_inside_and_outside_intervals(interval, row):
    def compute_support_mask(grid):
        return (
            1 if interval is None else ((interval[0] < grid) & (grid < interval[1])) == (row == 0)
        )

    delta = make_midpoint_grid(-2, 3)
    density = stats.nct.pdf(1.5, 11, delta * 12**0.5) * stats.nct.pdf(0.4, 28, delta * 7.5**0.5)
    draws = bf.meta_ttestBF([1.5, 0.4], [12, 15], [0, 15], nullInterval=interval).posterior(row)
    assert_matches_density(
        draws["delta"], delta, density / (0.5 + delta**2) * compute_support_mask(delta)
    )

    rho = make_midpoint_grid(-1, 1)
    density = (
        (1 - rho**2) ** 6.5
        * (1 - 0.6 * rho) ** -8.5
        * special.hyp2f1(0.5, 0.5, 9.5, (1 + 0.6 * rho) / 2)
    )
    draws = bf.correlationBF(*make_correlated_samples(0.6, 10), nullInterval=interval).posterior(
        row
    )
    assert_matches_density(draws["rho"], rho, density * compute_support_mask(rho))
    assert draws.columns == ["rho", "zeta"]


def test_truncated_proportion_posterior_matches_quadrature():
    p = make_midpoint_grid(0.5, 1)
    density = p**8 * stats.logistic.pdf(special.logit(p), scale=0.5)
    draws = bf.proportionBF(9, 10, 0.5, nullInterval=(0.5, 1), posterior=True)
    assert_matches_density(draws["p"], p, density)
    assert draws["p"].mean() == pytest.approx(0.758, abs=0.001)


@pytest.mark.parametrize("two_samples", [False, True])
def test_t_test_posterior_matches_quadrature(two_samples):
    x, y = (
        np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]),
        np.array([0.2, 2.5, -1, 1.4]),
    )
    delta, log_sigma = np.meshgrid(np.linspace(-4, 4, 500), np.linspace(-1, 3, 400))
    sigma = np.exp(log_sigma)
    if two_samples:
        beta, values = delta * sigma, np.r_[x, y]
        residual = values - beta[..., None] * np.repeat([0.5, -0.5], [10, 4])
        log_density = -13 * log_sigma - 7 * residual.var(axis=2) / sigma**2
        exact = {"mu": residual.mean(axis=2), "beta (x - y)": beta}
        draws = bf.ttestBF(x, y, posterior=True, iterations=40_000)
    else:
        exact = {"mu": 5 + delta * sigma}
        log_density = stats.norm.logpdf(x, exact["mu"][..., None], sigma[..., None]).sum(axis=2)
        draws = bf.ttestBF(x, mu=5, posterior=True, iterations=40_000)
    weight = special.softmax(log_density - np.log(0.5 + delta**2))
    assert draws.columns == [*exact, "sig2", "delta", "g"]
    for name, values in (exact | {"sig2": sigma**2, "delta": delta}).items():
        assert draws[name].mean() == pytest.approx(
            (weight * values).sum(), abs=0.02 * draws[name].std()
        )
    assert (1 / draws["g"]).mean() == pytest.approx((weight * 2 / (0.5 + delta**2)).sum(), rel=0.03)


def test_contingency_posteriors_match_conjugate_means():
    table = np.array([[1, 0, 2], [3, 1, 0]])
    joint = bf.contingencyTableBF(table, "jointMulti", priorConcentration=2)
    np.testing.assert_allclose(
        joint.posterior().to_frame().filter(like="pi").mean(),
        (table.T.ravel() + 2) / 19,
        atol=0.004,
    )
    null = (1 / bf.contingencyTableBF(table, "jointMulti")).posterior().to_frame()
    assert null.filter(like="pi[1,").sum(axis=1).mean() == pytest.approx(4 / 9, abs=0.006)
    rates = bf.contingencyTableBF(table, "poisson", posterior=True).to_frame().filter(like="lambda")
    np.testing.assert_allclose(rates.mean(), (table.T.ravel() + 1) / (1 + 6 / 7), rtol=0.04)
    by_column = bf.contingencyTableBF(table, "indepMulti", "cols", posterior=True)
    assert by_column.columns[5:10] == ["pi[2,3]", "pi[*,1]", "pi[*,2]", "pi[*,3]", "omega[1,1]"]
    assert by_column["omega[1,1]"].mean() == pytest.approx(2 / 6, abs=0.008)
