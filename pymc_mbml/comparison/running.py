"""Runs message passing and PyMC's samplers on one model."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import pymc as pm

from pymc_mbml.comparison.estimates import elements_of, of_draws, of_posterior
from pymc_mbml.comparison.judging import LEAST_ESS
from pymc_mbml.comparison.report import Comparison
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.planning import Plan
from pymc_mbml.sampling import sample_plan
from pymc_mbml.sampling.options import FOR_PYMC, checked, step_names, stored_names

INFER, SAMPLE, PYMC = "mb.infer", "mb.sample", "pm.sample"


def compare(
    model: Any = None,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    random_seed: Any = None,
    var_names: list[str] | None = None,
    posterior: Any = None,
    others: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Check `infer` and `sample` against PyMC's own samplers.

    Args:
        model: The model. By default, that of the enclosing `with` block.
        draws: The number of draws in each chain of both samplers.
        tune: The tuning steps of PyMC's samplers.
        chains: The number of chains, at least two.
        random_seed: Seeds both samplers.
        var_names: The free variables and Deterministics to compare. By default, all.
        posterior: A result of `infer` to judge, in place of a new one with default settings.
        others: Further results of `infer` by label, such as `{"EP": mb.infer(method="ep")}`. They
            get columns and curves, and have no bearing on the verdict.
        **options: Other arguments of `pm.sample`, such as `target_accept` or `progressbar`.

    Returns:
        A report that prints itself. If `infer` refuses the model, it says why and judges `sample`.
    """
    model, others = pm.modelcontext(model), dict(others or {})
    names = stored_names(model, var_names)
    _require_comparable(names, draws, chains, others, options)
    options |= {"chains": chains, "random_seed": random_seed, "var_names": names}
    options.setdefault("compute_convergence_checks", False)  # the report has its own
    tuning = {} if tune is None else {"tune": tune}

    judged, notes = [], []
    try:
        seconds = float("nan")
        if posterior is None:
            posterior, seconds = _timed(lambda: Plan(model).infer())
        judged.append(of_posterior(INFER, posterior, names, seconds))
    except UnsupportedModelError as refusal:
        notes.append(f"{INFER} refused: {refusal}")
    shown = [of_posterior(label, each, names) for label, each in others.items()]

    plan = Plan(model)
    share, planning = _timed(plan.share)
    if not share.ours:
        notes.append(f"{SAMPLE} left the whole model to PyMC.")
    own = options | tuning if share.theirs else _without_pymc_part(draws, options)
    own = {name: value for name, value in own.items() if name != "step"}
    idata, seconds = _timed(lambda: sample_plan(plan, draws, **own))
    judged.append(of_draws(SAMPLE, idata, names, planning + seconds))

    idata, seconds = _timed(lambda: pm.sample(draws, model=model, **options, **tuning))
    reference = of_draws(PYMC, idata, names, seconds)
    return Comparison(elements_of(reference.source, model), reference, judged, shown, notes)


def _require_comparable(
    names: list[str], draws: int, chains: int, others: dict[str, Any], options: dict[str, Any]
) -> None:
    checked(draws, options | {"chains": chains})
    if not names:
        raise ValueError("There is no free variable or Deterministic to compare.")
    if chains < 2 or chains * draws < LEAST_ESS:
        raise ValueError(f"A comparison needs at least two chains, and {LEAST_ESS} draws in all.")
    if taken := [label for label in others if label in (INFER, SAMPLE, PYMC)]:
        raise ValueError(f"`others` cannot use the label {quoted(taken)}, which the report has.")
    if not options.get("return_inferencedata", True):
        raise ValueError("A comparison reads ArviZ data, so `return_inferencedata` must be True.")


def _without_pymc_part(draws: int, options: dict[str, Any]) -> dict[str, Any]:
    idle = FOR_PYMC | step_names()
    return {name: value for name, value in checked(draws, options).items() if name not in idle}


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = perf_counter()
    return call(), perf_counter() - start
