"""How a posterior shows itself in a terminal and in a notebook."""

from itertools import islice
from typing import Any

SHOWN = 20


def _headline(posterior: Any) -> str:
    notes = ["exact" if posterior.exact else "approximate"]
    if not posterior.converged:
        notes.append("not converged")
    if posterior.log_evidence is not None:
        notes.append(f"log evidence {posterior.log_evidence:.6g}")
    return f"Posterior by {posterior.method} ({', '.join(notes)})"


def _rows(posterior: Any) -> list[tuple[str, ...]]:
    contents = posterior.contents
    rows: list[tuple[str, ...]] = []
    for name in islice(posterior, SHOWN):
        dims = list(contents.dims.get(name, ()))
        lengths = [
            f"{dims[axis]}: {length}" if axis < len(dims) and dims[axis] else str(length)
            for axis, length in enumerate(contents.shape(name))
        ]
        text = repr(posterior[name]) if contents.is_at_hand(name) else "computed when asked for"
        text = text if len(text) <= 120 else text[:117] + "..."
        rows.append((name, f"({', '.join(lengths)})" if lengths else "", text))
    if len(posterior) > SHOWN:
        rows.append((f"and {len(posterior) - SHOWN} more", "", ""))
    return rows


def as_text(posterior: Any) -> str:
    rows = [(f"{name} {shape}".rstrip(), text) for name, shape, text in _rows(posterior)]
    width = max((len(title) for title, _ in rows), default=0)
    lines = [f"  {title:{width}}  {text}".rstrip() for title, text in rows]
    return "\n".join([_headline(posterior), *lines])


def as_html(posterior: Any) -> str:
    # The messages are not imported with the package.
    from pymc_mbml.results.messages.listing import html_table

    return html_table(_headline(posterior), ("variable", "shape", "marginal"), _rows(posterior))
