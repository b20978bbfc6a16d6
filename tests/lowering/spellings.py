"""Many ways to write a model. Each function adds variables to the model in context."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.ifelse import ifelse
from scipy import sparse

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(6, 3))
Y = np.array([0.3, -1.2, 0.8, 2.0, -0.4, 1.1])
BITS = np.array([1, 0, 0, 1, 1, 0])
COUNTS = np.array([0, 3, 1, 0, 2, 5])
GRADES = np.array([0, 2, 1, 1, 2, 0])
COVARIANCE = np.array([[2.0, 1.2, 0.9], [1.2, 1.0, 0.7], [0.9, 0.7, 1.5]])
PRECISION = np.linalg.inv(COVARIANCE)
LINE = np.eye(4, k=1) + np.eye(4, k=-1)
TRANSITION = np.array([[0.8, 0.2], [0.3, 0.7]])


def built(spelling):
    with pm.Model() as model:
        spelling()
    return model


def real(shape=(), name="x"):
    return pm.Normal(name, 0, 1, shape=shape)


def positive(shape=(), name="s"):
    return pm.Gamma(name, 3, 2, shape=shape)


def unit(shape=(), name="p"):
    return pm.Beta(name, 2, 3, shape=shape)


def bits(shape=(), name="z"):
    return pm.Bernoulli(name, 0.3, shape=shape)


def eta():
    return X @ real(3)


def seen(mu, data=Y, **options):
    return pm.Normal("y", mu, observed=data, **options)


def coin(p, data=BITS):
    return pm.Bernoulli("y", p, observed=data)


def potential(value):
    return pm.Potential("y", value)


def of(value, function):
    return function(value)


def ordered_cutpoints():
    return pm.Normal("cuts", [-1, 1], 1, transform=pm.distributions.transforms.ordered)


CONJUGATE = {
    "log_one_minus": lambda: of(unit(), lambda p: potential(3 * pt.log(p) + 2 * pt.log(1 - p))),
    "log1p": lambda: potential(pt.log1p(-unit(2)).sum()),
    "log_of_powers": lambda: of(unit(), lambda p: potential(pt.log(p**3 * (1 - p) ** 2))),
    "complement": lambda: coin(1 - unit()),
    "logp_of_bernoulli": lambda: potential(pm.logp(pm.Bernoulli.dist(unit()), BITS)),
    "logp_of_binomial": lambda: potential(pm.logp(pm.Binomial.dist(5, unit()), COUNTS)),
    "logp_of_poisson": lambda: potential(BITS * pm.logp(pm.Poisson.dist(positive()), COUNTS)),
    "uniform_chance": lambda: pm.Binomial("y", 5, pm.Uniform("p"), observed=COUNTS),
    "beta_by_moments": lambda: coin(pm.Beta("p", mu=0.3, sigma=0.1)),
    "tau": lambda: seen(0, tau=2 * positive()),
    "root_variance": lambda: seen(0, sigma=pt.sqrt(pm.InverseGamma("v", 3, 2) / (1 + COUNTS))),
    "inverse_root": lambda: seen(0, sigma=positive() ** -0.5),
    "lognormal_tau": lambda: pm.LogNormal("y", 0, tau=positive(), observed=Y**2),
    "halfnormal_tau": lambda: pm.HalfNormal("y", tau=positive(), observed=Y**2),
    "gamma_rate": lambda: pm.Gamma("y", 2, positive(), observed=Y**2),
    "inverse_gamma_scale": lambda: pm.InverseGamma("y", 2, positive(), observed=Y**2),
    "exponential_scale": lambda: pm.Exponential("y", scale=1 / positive(), observed=Y**2),
    "pareto_shape": lambda: pm.Pareto("y", positive(), 0.05, observed=Y**2),
    "laplace_scale": lambda: pm.Laplace("y", 0, pm.InverseGamma("b", 3, 2), observed=Y),
    "exposure_in_logs": lambda: pm.Poisson("y", pt.exp(pt.log(positive()) + Y), observed=COUNTS),
    "chi_squared": lambda: pm.Poisson("y", pm.ChiSquared("s", 4), observed=COUNTS),
    "censored_exponential": lambda: pm.Censored(
        "y", pm.Exponential.dist(positive()), None, 2, observed=np.minimum(Y**2, 2)
    ),
    "zero_inflated_poisson": lambda: pm.ZeroInflatedPoisson(
        "y", unit(), positive(), observed=COUNTS
    ),
    "zero_inflated_binomial": lambda: pm.ZeroInflatedBinomial(
        "y", unit(name="psi"), 5, unit(), observed=COUNTS
    ),
    "hurdle_gamma": lambda: pm.HurdleGamma("y", unit(), 2, positive(), observed=1.0 * COUNTS),
    "stacked_chances": lambda: of(
        unit(), lambda p: pm.Categorical("y", pt.stack([p, 1 - p]), observed=BITS)
    ),
    "mixture_of_list": lambda: of(
        unit(),
        lambda p: pm.Mixture(
            "y", [p, 1 - p], [pm.Poisson.dist(positive()), pm.Poisson.dist(1)], observed=COUNTS
        ),
    ),
    "gate_by_sum": lambda: of(bits(6), lambda z: coin(z * unit() + (1 - z) * unit(name="q"))),
    "gate_by_power": lambda: of(bits(6), lambda z: coin(unit() ** z * unit(name="q") ** (1 - z))),
    "gate_by_index": lambda: coin(unit(2)[bits(6)]),
    "gate_by_one_hot": lambda: coin(pt.eq(bits(6)[:, None], np.arange(2)) @ unit(2)),
    "repeated_indices": lambda: coin(unit(3)[[0, -1, 2, 2, -3, 1]]),
    "total_size": lambda: pm.Bernoulli("y", unit(), observed=BITS, total_size=60),
    "custom_dist": lambda: pm.CustomDist(
        "y", positive(), dist=lambda s, size: pm.Poisson.dist(2 * s, size=size), observed=COUNTS
    ),
    "bool_data": lambda: coin(unit(), BITS.astype(bool)),
    "masked_data": lambda: coin(unit(), np.ma.masked_array(BITS, COUNTS == 0)),
    "wider_data": lambda: coin(unit(3), BITS.reshape(2, 3)),
    "size_one": lambda: coin(unit(1)),
    "no_rows": lambda: coin(unit(2)[np.zeros(0, int)], BITS[:0]),
    "no_elements": lambda: (unit(0, "q"), coin(unit())),
}


def _nested():
    with pm.Model("inner"):
        x = real()
    seen(x)


def _scanned(step, start=None):
    return pytensor.scan(step, real(6), outputs_info=[start or pt.zeros(())], return_updates=False)


GAUSSIAN = {
    "quadratic_form": lambda: of(real(3), lambda x: potential(-0.5 * x @ PRECISION @ x)),
    "centred_quadratic_form": lambda: of(
        real(3) - Y[:3], lambda d: potential(-pt.dot(d, pt.dot(PRECISION, d)) / 2)
    ),
    "laplacian_form": lambda: of(
        real(4), lambda x: potential(-(x * ((np.diag(LINE.sum(0)) - LINE) @ x)).sum())
    ),
    "outer_form": lambda: of(real(3), lambda x: potential(-(pt.outer(x, x) * PRECISION).sum())),
    "differences": lambda: of(real(5), lambda x: potential(-((x[1:] - x[:-1]) ** 2).sum())),
    "second_differences": lambda: potential(-pt.sqr(pt.diff(real(6), n=2)).mean()),
    "written_twice": lambda: of(eta(), lambda m: potential(-0.5 * (Y - m) * (Y - m))),
    "inner_product": lambda: of(eta() - Y, lambda d: potential(-0.5 * d @ d)),
    "logp_of_normal": lambda: potential(pm.logp(pm.Normal.dist(eta(), 2), Y)),
    "by_covariance": lambda: seen(X @ pm.MvNormal("x", 1, cov=COVARIANCE)),
    "by_cholesky": lambda: seen(X @ pm.MvNormal("x", 1, chol=np.linalg.cholesky(COVARIANCE))),
    "by_precision": lambda: seen(X @ pm.MvNormal("x", 1, tau=PRECISION)),
    "multivariate_rows": lambda: pm.MvNormal("y", real(3), COVARIANCE, observed=X),
    "logp_of_multivariate": lambda: potential(pm.logp(pm.MvNormal.dist(real(3), COVARIANCE), X)),
    "icar": lambda: seen(pm.ICAR("x", W=LINE.astype(int)), Y[:4]),
    "matrix_normal": lambda: seen(
        pm.MatrixNormal("x", np.zeros((2, 3)), rowcov=COVARIANCE[:2, :2], colcov=COVARIANCE), X[:2]
    ),
    "lognormal_location": lambda: pm.LogNormal("y", eta(), 1, observed=Y**2),
    "zero_sum_table": lambda: seen(pm.ZeroSumNormal("x", shape=(6, 3), n_zerosum_axes=2), X),
    "autoregression": lambda: seen(
        pm.AR("x", [0.1, 0.5], constant=True, init_dist=pm.Normal.dist(), shape=6)
    ),
    "several_walks": lambda: seen(
        pm.GaussianRandomWalk("x", Y[:3], 1, init_dist=pm.Normal.dist(), shape=(3, 6)), X.T
    ),
    "multivariate_walk": lambda: seen(
        pm.MvGaussianRandomWalk(
            "x", np.zeros(3), cov=COVARIANCE, init_dist=pm.MvNormal.dist(0, np.eye(3)), steps=5
        ),
        X,
    ),
    "long_cumsum": lambda: seen(real(name="a") + (0.3 * real(300)).cumsum(), np.ones(300)),
    "double_cumsum": lambda: seen(real(100).cumsum().cumsum(), np.ones(100)),
    "cumsum_of_columns": lambda: seen(real((80, 2)).cumsum(axis=0), np.ones((80, 2))),
    "cumsum_from_zero": lambda: seen(pt.concatenate([[0.0], real(99)]).cumsum(), np.ones(100)),
    "set_subtensor": lambda: seen(pt.set_subtensor(pt.zeros(6)[[4, 1]], real(2))),
    "inc_subtensor": lambda: seen(pt.inc_subtensor(pt.ones(6)[[4, 1, 4]], real(3))),
    "tile_repeat_roll": lambda: of(
        real(3), lambda x: seen(pt.roll(pt.tile(x, 2), 1) - x.repeat(2))
    ),
    "einsum": lambda: seen(pt.einsum("ij,j->i", X, real(3))),
    "tensordot": lambda: seen(pt.tensordot(X, real(3), 1)),
    "matrix_weights": lambda: seen(X @ real((3, 3)).T, X),
    "batched_product": lambda: seen((X[:, None, :] @ real((6, 3, 1)))[:, 0, 0]),
    "solve": lambda: seen(X @ pt.linalg.solve(COVARIANCE, real(3))),
    "diagonal": lambda: seen(X @ pt.diag(real(3)) @ np.ones(3)),
    "sparse_design": lambda: seen(
        pytensor.sparse.structured_dot(
            pytensor.sparse.as_sparse_variable(sparse.csr_matrix(X)), real((3, 1))
        )[:, 0]
    ),
    "split": lambda: of(pt.split(real(7), [1, 6], n_splits=2), lambda h: seen(h[0] + h[1])),
    "mask": lambda: seen(real(6)[BITS == 1], Y[:3]),
    "where": lambda: seen(pt.where(BITS, eta(), real(name="a"))),
    "element_twice": lambda: of(real(3), lambda x: seen(x[GRADES] + x[-1])),
    "flat": lambda: seen(pm.Flat("x")),
    "nested": _nested,
    "missing_components": lambda: pm.MvNormal(
        "y", real(3), COVARIANCE, observed=np.where(X > 1, np.nan, X)
    ),
    "walk_with_gaps": lambda: pm.GaussianRandomWalk(
        "y", real(), init_dist=pm.Normal.dist(), observed=np.where(BITS, Y, np.nan)
    ),
    "scan": lambda: seen(_scanned(lambda e, x: 0.5 * x + e)),
    "scan_with_two_lags": lambda: seen(
        _scanned(lambda e, a, b: 0.2 * a - 0.5 * b + e, {"initial": real(2, "s"), "taps": [-2, -1]})
    ),
    "float32_data": lambda: seen(X.astype("float32") @ real(3), Y.astype("float32")),
    "nan_data": lambda: seen(eta(), np.where(BITS, Y, np.nan)),
    "extreme_scales": lambda: seen(pm.Normal("x", 1e9, 1e8) * 1e-17, 1e-8 * Y, sigma=1e-8),
    "custom_logp": lambda: pm.CustomDist(
        "y", eta(), logp=lambda y, m: -0.5 * (y - m) ** 2, observed=Y
    ),
    "custom_prior": lambda: seen(pm.CustomDist("x", 1.0, logp=lambda x, m: -((x - m) ** 2))),
    "custom_shifted": lambda: pm.CustomDist(
        "y", eta(), dist=lambda m, size: m + 2 * pm.Normal.dist(size=size), observed=Y
    ),
}

SCALED_GAUSSIAN = {
    "sigma": lambda: seen(eta(), sigma=positive()),
    "tau": lambda: seen(eta(), tau=1 / positive() ** 2),
    "log_sigma": lambda: seen(eta(), sigma=pt.exp(real(name="s"))),
    "standardised": lambda: potential(-0.5 * ((Y - eta()) / positive()) ** 2),
    "over_variance": lambda: potential(-((Y - eta()) ** 2) / (2 * positive() ** 2)),
    "factor_by_factor": lambda: of(Y - eta(), lambda d: potential(-positive() * d * d / 2)),
    "logp_of_normal": lambda: potential(pm.logp(pm.Normal.dist(eta(), positive()), Y)),
    "quadratic_form": lambda: of(real(3), lambda x: potential(-positive() * (x @ PRECISION @ x))),
    "scaled_matrix": lambda: of(real(3), lambda x: potential(-x @ (positive() * PRECISION) @ x)),
    "scaled_covariance": lambda: pm.MvNormal(
        "y", real(3), positive() ** 2 * COVARIANCE, observed=X
    ),
    "scaled_precision": lambda: pm.MvNormal("y", real(3), tau=positive() * PRECISION, observed=X),
    "scaled_cholesky": lambda: pm.MvNormal(
        "y", real(3), chol=positive() * np.linalg.cholesky(COVARIANCE), observed=X
    ),
    "normal_mixture": lambda: pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(2)), real(2), tau=positive(2), observed=Y
    ),
}

LINKED = {
    "invprobit": lambda: coin(pm.math.invprobit(eta())),
    "erf": lambda: coin(0.5 * (1 + pt.erf(eta() / np.sqrt(2)))),
    "exp_of_logcdf": lambda: coin(pt.exp(pm.logcdf(pm.Normal.dist(1, 2), eta()))),
    "logcdf": lambda: potential(pm.logcdf(pm.Normal.dist(0, 2), eta())),
    "log_survival": lambda: potential(pt.log1mexp(pm.logcdf(pm.Normal.dist(eta(), 2), Y))),
    "logp_of_probit": lambda: potential(pm.logp(pm.Bernoulli.dist(pm.math.invprobit(eta())), BITS)),
    "binomial_probit": lambda: pm.Binomial("y", 5, pm.math.invprobit(eta()), observed=COUNTS),
    "logit_p": lambda: pm.Bernoulli("y", logit_p=eta(), observed=BITS),
    "invlogit": lambda: coin(pm.math.invlogit(eta())),
    "one_over": lambda: coin(1 / (1 + pt.exp(-eta()))),
    "odds": lambda: of(eta(), lambda m: coin(pt.exp(m) / (1 + pt.exp(m)))),
    "strengths": lambda: of(pt.exp(real(7)), lambda s: coin(s[1:] / (s[1:] + s[:-1]))),
    "elo": lambda: coin(1 / (1 + 10 ** (-eta() / 4))),
    "softplus": lambda: of(eta(), lambda m: potential(BITS * m - pt.log1p(pt.exp(m)))),
    "negative_binomial": lambda: pm.NegativeBinomial("y", pt.exp(eta()), 2, observed=COUNTS),
    "ordered_logistic": lambda: pm.OrderedLogistic("y", eta(), [-1.0, 1], observed=GRADES),
    "ordered_probit": lambda: pm.OrderedProbit("y", eta(), np.array([-1.0, 1]), observed=GRADES),
    "learned_cutpoints": lambda: pm.OrderedLogistic(
        "y", eta(), ordered_cutpoints(), observed=GRADES
    ),
    "learned_probit_cutpoints": lambda: pm.OrderedProbit(
        "y", eta(), ordered_cutpoints(), sigma=2, observed=GRADES
    ),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(eta()), -1, 1, observed=Y.clip(-1, 1)),
    "truncated": lambda: pm.Truncated("y", pm.Normal.dist(eta()), -2, 3, observed=Y),
    "truncated_below": lambda: pm.TruncatedNormal("y", eta(), 1, lower=-2, observed=Y),
    "hard_switch": lambda: potential(pt.switch(real(2) > 0.2, 0, -np.inf)),
    "hard_log": lambda: of(real(2), lambda x: potential(pt.log(x[0] >= x[1]))),
    "hard_observation": lambda: coin(1.0 * (real(2) > 0), BITS[:2]),
    "within_margin": lambda: potential(pt.switch(abs(real(2)) <= 0.9, 0, -np.inf)),
    "between": lambda: of(real(), lambda x: potential(pt.switch((x > -1) & (x < 1), 0, -np.inf))),
    "all_positive": lambda: potential(pt.switch(pt.all(real(2) > -0.5), 0, -np.inf)),
    "dirac": lambda: pm.DiracDelta("y", pt.cast(real(2) > 0, "int64"), observed=BITS[:2]),
}


def _markov_chain(transition):
    from pymc_extras.distributions import DiscreteMarkovChain

    start = pm.Categorical.dist([0.4, 0.6])
    return DiscreteMarkovChain("z", P=transition, init_dist=start, shape=6)


DISCRETE = {
    "noisy_and": lambda: coin(0.2 + 0.7 * bits((6, 3)).prod(axis=1)),
    "noisy_or": lambda: coin(1 - 0.9 * 0.5 ** (bits(3) @ (X.T > 0))),
    "any": lambda: coin(pt.switch(bits((6, 2)).any(axis=1), 0.9, 0.1)),
    "xor": lambda: coin(0.1 + 0.8 * (bits(6) ^ bits(6, "w"))),
    "element_twice": lambda: of(bits(3), lambda z: coin(0.1 + 0.4 * (z[GRADES] + z[-1]))),
    "sparse_needs": lambda: coin(pt.switch(pt.eq(bits(40) @ np.eye(40, 6, -7), 1), 0.9, 0.2)),
    "chain": lambda: of(bits(6), lambda z: potential(pt.log(TRANSITION)[z[:-1], z[1:]])),
    "markov_chain": lambda: seen(_markov_chain(TRANSITION)),
    "index_of_index": lambda: seen(bits(2)[bits(6, "w")]),
    "count": lambda: pm.Binomial("y", pm.DiscreteUniform("n", 4, 9), 0.4, observed=COUNTS),
    "truncated_count": lambda: seen(pm.Truncated("n", pm.Poisson.dist(2), upper=5)),
    "hypergeometric": lambda: seen(pm.HyperGeometric("n", 10, 4, 3)),
    "beta_binomial": lambda: seen(pm.BetaBinomial("n", 2, 3, 4)),
    "argmax": lambda: seen(pt.argmax(bits((6, 2)), axis=1)),
    "running_total": lambda: seen(bits(3).cumsum(), Y[:3]),
}


def _correlated():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", real(3), chol=chol, observed=X)


def _kernel():
    covariance = pm.gp.cov.ExpQuad(1, positive())
    pm.gp.Marginal(cov_func=covariance).marginal_likelihood("y", X[:, :1], Y, sigma=0.5)


def _scanned_prior():
    def walk(sigma, size):
        def step(x, sigma):
            new = pm.Normal.dist(x, sigma)
            return new, pm.pytensorf.collect_default_updates([new])

        return pytensor.scan(step, outputs_info=pt.zeros(()), non_sequences=sigma, n_steps=6)[0]

    seen(pm.CustomDist("x", positive(), dist=walk))


OTHER = {
    "logit_round_trip": lambda: pm.Bernoulli("y", logit_p=pm.math.logit(unit()), observed=BITS),
    "equal_components": lambda: of(
        real(), lambda x: pm.NormalMixture("y", [0.5, 0.5], pt.stack([x, x]), 1, observed=Y)
    ),
    "rescaled_mixture": lambda: pm.NormalMixture(
        "y", [0.3, 0.7], real(2), 1, observed=Y, total_size=20
    ),
    "cholesky_solve": lambda: seen(X @ pt.linalg.cho_solve((COVARIANCE, False), real(3))),
    "nonlinear_scan": lambda: seen(_scanned(lambda e, x: pt.tanh(x) + e)),
    "missing_counts": lambda: pm.ZeroInflatedBinomial(
        "y", unit(), 5, 0.4, observed=np.ma.masked_array(COUNTS, BITS)
    ),
    "scanned_prior": _scanned_prior,
    "lkj": _correlated,
    "lkj_correlation": lambda: seen(pm.LKJCorr("r", n=2, eta=2).sum()),
    "learned_kernel": _kernel,
    "learned_chain": lambda: seen(_markov_chain(pm.Dirichlet("t", np.ones((2, 2))))),
    "offset_chance": lambda: coin(0.1 + 0.5 * unit()),
    "chance_past_one": lambda: coin(positive(), np.ones(3)),
    "negative_rate": lambda: pm.Poisson("y", real(), observed=[0, 0]),
    "negative_sigma": lambda: seen(0, sigma=real()),
    "wrong_slot": lambda: pm.Gamma("y", positive(), 1, observed=Y**2),
    "uniform_limit": lambda: pm.Uniform("y", 0, 3 * positive(), observed=abs(Y)),
    "latent_limit": lambda: seen(pm.Uniform("u", 0, positive())),
    "truncated_prior": lambda: coin(pm.Truncated("p", pm.Beta.dist(2, 2), 0.2, 0.9)),
    "truncated_gamma": lambda: pm.Truncated(
        "y", pm.Gamma.dist(2, positive()), 0.01, 9, observed=Y**2
    ),
    "truncated_scale": lambda: pm.TruncatedNormal(
        "y", eta(), positive(), lower=-2, upper=3, observed=Y
    ),
    "censored_prior": lambda: seen(pm.Censored("c", pm.Normal.dist(), -0.5, 0.5)),
    "censored_counts": lambda: pm.Censored(
        "y", pm.Poisson.dist(positive()), None, 3, observed=np.minimum(COUNTS, 3)
    ),
    "hurdle_poisson": lambda: pm.HurdlePoisson("y", unit(), positive(), observed=COUNTS),
    "hurdle_negative_binomial": lambda: pm.HurdleNegativeBinomial(
        "y", unit(), mu=positive(), alpha=2, observed=COUNTS
    ),
    "hurdle_lognormal": lambda: pm.HurdleLogNormal("y", unit(), eta(), 1, observed=1.0 * COUNTS),
    "zero_inflated_negative_binomial": lambda: pm.ZeroInflatedNegativeBinomial(
        "y", unit(), mu=pt.exp(eta()), alpha=positive(), observed=COUNTS
    ),
    "latent_mixture": lambda: seen(pm.NormalMixture("m", [0.3, 0.7], [-1, 1], 1, shape=6)),
    "mixture_of_mixtures": lambda: pm.Mixture(
        "y",
        [0.5, 0.5],
        [pm.NormalMixture.dist([0.2, 0.8], real(2), 1), pm.Cauchy.dist(0, 1)],
        observed=Y,
    ),
    "multivariate_mixture": lambda: pm.Mixture(
        "y", [0.4, 0.6], pm.MvNormal.dist(real((2, 3)), COVARIANCE), observed=X
    ),
    "mixture_by_hand": lambda: potential(
        pm.math.logsumexp(pm.logp(pm.Normal.dist(real(12), 0.5), Y[:, None]), axis=1)
    ),
    "logaddexp": lambda: of(real(2), lambda x: potential(pt.logaddexp(x[0], x[1] - 1))),
    "softmax": lambda: pm.Categorical("y", logit_p=X @ real((3, 3)), observed=GRADES),
    "normalised_weights": lambda: of(
        positive(3), lambda s: pm.Categorical("y", s / s.sum(), observed=GRADES)
    ),
    "unordered_cutpoints": lambda: pm.OrderedProbit(
        "y", eta(), pm.Normal("cuts", [-1, 1], 1), observed=2 * BITS
    ),
    "cloglog": lambda: coin(1 - pt.exp(-pt.exp(eta()))),
    "clipped": lambda: coin(pt.clip(pm.math.sigmoid(eta()), 0.2, 0.8)),
    "dirichlet_multinomial": lambda: pm.DirichletMultinomial(
        "y", 4, positive(3), observed=[0, 3, 1]
    ),
    "latent_multinomial": lambda: seen(pm.Multinomial("n", 4, [0.2, 0.3, 0.5]), Y[:3]),
    "stick_breaking": lambda: pm.Categorical(
        "y", pm.StickBreakingWeights("w", positive(), 2), observed=GRADES
    ),
    "unbounded_count": lambda: pm.Binomial("y", pm.Poisson("n", 6), unit(), observed=COUNTS),
    "sum_of_many_bits": lambda: seen(bits(40).sum()),
    "many_switches": lambda: seen(np.tile(X, 10) @ (bits(30) * real(30))),
    "index_by_real": lambda: seen(pt.as_tensor(Y)[pt.cast(5 * unit(), "int64")]),
    "sort": lambda: seen(pt.sort(real(6))),
    "maximum": lambda: seen(real(100).max()),
    "cumprod": lambda: seen(unit(6).cumprod()),
    "determinant": lambda: seen(pt.linalg.det(real((2, 2)))),
    "variance": lambda: seen(real(20).std()),
    "ifelse": lambda: seen(ifelse(bits(), real(), real(name="w"))),
    "low_rank": lambda: seen(real((6, 2)) @ real((2, 3), "w"), X),
    "scaled_cumsum": lambda: seen((positive() * real(200)).cumsum(), np.ones(200)),
    "cumsum_of_positives": lambda: seen(positive(3000).cumsum(), np.arange(3000.0)),
    "learned_autoregression": lambda: seen(
        pm.AR("level", real(2), positive(), init_dist=pm.Normal.dist(shape=2), shape=6)
    ),
    "garch": lambda: pm.GARCH11("y", positive(), 0.2, 0.3, 1, observed=Y),
    "heavy_walk": lambda: seen(
        pm.RandomWalk("x", init_dist=pm.Normal.dist(), innovation_dist=pm.StudentT.dist(4), steps=5)
    ),
    "multivariate_t": lambda: pm.MvStudentT("y", 4, mu=real(3), scale=COVARIANCE, observed=X),
    "interpolated": lambda: seen(
        pm.Interpolated("x", np.arange(-2.0, 3), np.array([1, 2, 4, 2, 1.0]))
    ),
    "von_mises": lambda: pm.VonMises("y", pm.VonMises("x", 0, 1), positive(), observed=Y),
    "skew_normal": lambda: pm.SkewNormal("y", mu=eta(), sigma=1, alpha=real(name="a"), observed=Y),
    "weibull": lambda: pm.Weibull("y", positive(), pt.exp(eta()), observed=Y**2),
    "wald": lambda: pm.Wald("y", positive(), 2, observed=Y**2),
    "beta_regression": lambda: pm.Beta(
        "y", mu=pm.math.sigmoid(eta()), nu=positive(), observed=Y**2 / 5
    ),
    "triangular": lambda: seen(pm.Triangular("x", 0, 2, 0.5)),
    "observed_parent": lambda: pm.Normal("w", 2 * seen(real()), 1, observed=Y),
}

GROUPS = {
    "conjugate": CONJUGATE,
    "gaussian": GAUSSIAN,
    "scaled": SCALED_GAUSSIAN,
    "linked": LINKED,
    "discrete": DISCRETE,
    "other": OTHER,
}
SPELLINGS = {
    f"{group}-{name}": each for group, all_ in GROUPS.items() for name, each in all_.items()
}
