"""Small models of the kinds in the PyMC example gallery, each built on data that it simulates.

They are spelt in many ways on purpose, as different people would write them.
"""

from collections.abc import Callable

import pymc as pm

from models.gallery import experiments, incomplete_data, latent_classes, regressions, structured

GALLERY: dict[str, Callable[[], pm.Model]] = {
    build.__name__: build
    for build in (
        regressions.robust_regression,
        regressions.negative_binomial_regression,
        regressions.spline_regression,
        regressions.softmax_regression,
        regressions.ordinal_regression,
        experiments.two_group_comparison,
        experiments.difference_in_differences,
        experiments.mediation,
        experiments.rat_tumours,
        incomplete_data.censored_survival,
        incomplete_data.truncated_regression,
        incomplete_data.measurement_error,
        incomplete_data.missing_covariates,
        latent_classes.hurdle_counts,
        latent_classes.poisson_mixture,
        latent_classes.spike_and_slab,
        latent_classes.capture_recapture,
        structured.varying_slopes,
        structured.autoregression,
        structured.stochastic_volatility,
    )
}
