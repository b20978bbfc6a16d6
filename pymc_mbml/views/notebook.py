"""How a plan shows itself in a notebook."""

from html import escape
from typing import Any

from pymc_mbml.errors import UnsupportedModelError

MOST_DRAWN = 40
"""Named quantities past which a picture is slow to lay out, and too small to read."""


def plan_as_html(plan: Any) -> str:
    """What the plan prints, above its factor graph if that can be drawn."""
    title, _, text = repr(plan).partition("\n")
    picture = ""
    if len(plan.model.named_vars) <= MOST_DRAWN:
        try:
            document = plan.to_graphviz().pipe(format="svg", encoding="utf-8")
            picture = document[document.index("<svg") :]
        except (ImportError, FileNotFoundError, UnsupportedModelError) as error:
            picture = f"<p>{escape(str(error))}</p>"
    return (
        f"<div><p><strong>{escape(title)}</strong></p>"
        f'<pre style="white-space: pre-wrap">{escape(text)}</pre>{picture}</div>'
    )
