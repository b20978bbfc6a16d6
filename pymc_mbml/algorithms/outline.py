"""Describes, in the user's terms, what the algorithms will do with a model."""

from pymc_mbml.algorithms.choice import exact_solver, guess_settings, why_inexact
from pymc_mbml.algorithms.integration import integrable
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import quoted


def block_lines(structure: Structure) -> list[tuple[str, list[str]]]:
    """The method of each block, and its variables."""
    lines = []
    if solver := structure.discrete_solver():
        names = [
            v.name.partition("::")[0] + " (its components)" * v.hidden
            for v in structure.graph.discrete
        ]
        lines.append((f"discrete ({solver.description})", names))
    if gaussian := structure.gaussian:
        form = (
            f"joint Gaussian ({gaussian.solver.description})"
            if gaussian.solver
            else (
                f"factorised Gaussian ({gaussian.size:,} dimensions, too entangled to keep joint)"
            )
        )
        sites = quoted([name for site in gaussian.sites for name in site.part.factor.names])
        lines.append(
            (form + f", with sites for {sites}" * bool(sites), [v.name for v in gaussian.variables])
        )
    lines += [
        (f"conjugate {block.family.name}", [v.name for v in block.variables])
        for block in structure.conjugates
    ]
    if structure.others:
        counts = [v.name for v in structure.others if v.segment.support == "integer"]
        lines.append(("too many states for a table", counts))
        lines.append(("not conjugate", [v.name for v in structure.others if v.name not in counts]))
    return [line for line in lines if line[1]]


def route(structure: Structure) -> str:
    """What `method="auto"` does."""
    if exact_solver(structure):
        return "exact"
    reason = f"not exact, since {why_inexact(structure)}"
    if found := integrable(structure):
        names = quoted([variable.name for variable in found[1].variables])
        return (
            f"{reason}; numerical integration over {names}, or a Markov chain if that is in doubt"
        )
    if settings := guess_settings(structure):
        algorithm = (
            "variational message passing" if settings.variational else "expectation propagation"
        )
        return f"{reason}; {algorithm}, checked against a Markov chain and corrected if need be"
    return f"{reason}; a Markov chain with Rao-Blackwellised marginals"
