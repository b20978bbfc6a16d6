"""The factor graph of a model, drawn with Graphviz."""

import re
import shutil
from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.lowering.diagram import Quantity, quantities
from pymc_mbml.results.messages.listing import number_ranges, printable
from pymc_mbml.results.messages.schedule import Schedule

STYLES = "book", "forney"
FONT = {"fontname": "Helvetica", "fontsize": "12"}
ARROW_COLOUR = "#b3261e"

Arrows = dict[bool, list[Array]]
"""The numbers of the messages on a line, by whether they go down."""


def draw(plan: Any, style: str, messages: Any) -> Any:
    if style not in STYLES:
        raise ValueError(f"style must be 'book' or 'forney', not {style!r}")
    drawing = Drawing(quantities(plan.model))
    if messages is not False and messages is not None:
        schedule = plan.schedule
        names = schedule.names if messages is True else [schedule.wiring.variable(messages).name]
        for name in names:
            drawing.add_arrows(schedule, name)
    for quantity in drawing.quantities.values():
        (drawing.add_as_node if style == "book" else drawing.add_as_edge)(quantity)
    return drawing.finished()


def graphviz() -> Any:
    try:
        import graphviz
    except ImportError as error:
        raise ImportError(
            'Graphs need graphviz. Install the plot extra: pip install "pymc_mbml[plot]"'
        ) from error
    if shutil.which("dot") is None:
        raise FileNotFoundError(
            "Graphs need the 'dot' program, which pip does not install. Get it with "
            "'conda install -c conda-forge graphviz', 'apt install graphviz' or "
            "'brew install graphviz', or from https://graphviz.org/download."
        )
    return graphviz


class Drawing:
    """Lines run from parents down to children. Users' names appear only as labels, never as ids."""

    def __init__(self, found: list[Quantity]) -> None:
        self.graphviz = graphviz()
        self.quantities = {quantity.name: quantity for quantity in found}
        self.ids = {name: number for number, name in enumerate(self.quantities)}
        self.children: dict[str, list[str]] = defaultdict(list)
        for quantity in found:
            for parent in quantity.parents:
                self.children[parent].append(quantity.name)
        self.arrows: dict[tuple[str, str], Arrows] = defaultdict(lambda: defaultdict(list))
        self.graph = self.graphviz.Digraph(
            graph_attr={**FONT, "ranksep": "0.3", "nodesep": "0.4", "newrank": "true"},
            node_attr=FONT,
            edge_attr={**FONT, "dir": "none"},
        )
        self.plates: dict[Any, Any] = {(): self.graph}

    def add_arrows(self, schedule: Schedule, name: str) -> None:
        """Messages pass through Deterministics, so they are shown on the lines at the variable."""
        routes = {child: self._densities_behind(child) for child in self.children[name]}
        for source, (sent, returned) in schedule.between(name).items():
            is_prior = source == name
            ends = [name] if is_prior else [c for c, behind in routes.items() if source in behind]
            for end in ends:
                self.arrows[name, end][is_prior].append(sent)
                self.arrows[name, end][not is_prior].append(returned)

    def _densities_behind(self, name: str) -> set[str]:
        seen, pending = set(), [name]
        while pending:
            seen.add(current := pending.pop())
            if self.quantities[current].role == "deterministic":
                pending += [child for child in self.children[current] if child not in seen]
        return seen

    def add_as_node(self, quantity: Quantity) -> None:
        """The notation of *Model-Based Machine Learning*."""
        name, variable = quantity.name, f"variable{self.ids[quantity.name]}"
        self._add_factor(quantity, style="filled", fillcolor="black", fontcolor="white")
        if quantity.role == "potential":
            return
        fill = "gray80" if quantity.role in ("observed", "data") else "white"
        self._node(quantity, variable, name, shape="ellipse", style="filled", fillcolor=fill)
        if quantity.role != "data":
            self._line(self._factor(name), variable, (name, name), dir="forward", weight="4")
        for child in self.children[name]:
            self._line(variable, self._factor(child), (name, child))

    def add_as_edge(self, quantity: Quantity) -> None:
        """Forney's notation. A known value is a small black square."""
        name, junction = quantity.name, f"variable{self.ids[quantity.name]}"
        self._add_factor(quantity, style="filled", fillcolor="white")
        if quantity.role == "potential":
            return
        children, maker = self.children[name], self._factor(name)
        readings = sum(self._copies(child) for child in children)
        small = {"shape": "square", "style": "filled", "margin": "0", "fixedsize": "true"}
        if quantity.role in ("observed", "data"):
            self._node(quantity, junction, "", width="0.14", fillcolor="black", **small)
        elif len(children) > 1 or readings > self._copies(name):
            self._node(quantity, junction, "=", width="0.3", fillcolor="white", **small)
        elif children:
            self._line(
                maker, self._factor(children[0]), (name, name), (name, children[0]), name=name
            )
            return
        else:
            self._node(quantity, junction, "", shape="point", width="0.01")
        if quantity.role != "data":
            self._line(maker, junction, (name, name), name=name, weight="4")
        for child in children:
            title = name if quantity.role == "data" else ""
            self._line(junction, self._factor(child), (name, child), name=title)

    def _copies(self, name: str) -> int:
        return prod(length for _, length in self.quantities[name].plate)

    def _factor(self, name: str) -> str:
        return f"factor{self.ids[name]}"

    def _add_factor(self, quantity: Quantity, **style: str) -> None:
        if quantity.role != "data":
            label = re.sub(r"(?<=[a-z]{3})(?=[A-Z])", "\n", quantity.maker)
            label += f"\n{quantity.name}" if quantity.role == "potential" else ""
            look = {"shape": "square", "fontsize": "10", "margin": "0.04", **style}
            self._node(quantity, self._factor(quantity.name), label, **look)

    def _node(self, quantity: Quantity, node: str, label: str, **style: str) -> None:
        if quantity.plate not in self.plates:
            axes = (f"{dim} ({size:,})" if dim else f"{size:,}" for dim, size in quantity.plate)
            title = self.graphviz.nohtml(_plain(" \N{MULTIPLICATION SIGN} ".join(axes)))
            side = "b" if self._is_entered(quantity.plate) else "t"  # clear of the lines
            look = {"labelloc": side, "labeljust": "r", "style": "rounded", "color": "gray50"}
            self.plates[quantity.plate] = self.graphviz.Digraph(
                f"cluster{len(self.plates)}", graph_attr={"label": title, **look}
            )
        self.plates[quantity.plate].node(node, self.graphviz.nohtml(_plain(label)), **style)

    def _is_entered(self, plate: Any) -> bool:
        inside = [each for each in self.quantities.values() if each.plate == plate]
        return any(self.quantities[p].plate != plate for each in inside for p in each.parents)

    def _line(self, top: str, bottom: str, *carried: Any, name: str = "", **style: str) -> None:
        lines = name.split("\n") if name else []
        for down, arrow in (True, "\N{DOWNWARDS ARROW}"), (False, "\N{UPWARDS ARROW}"):
            each = [numbers for key in carried for numbers in self.arrows[key][down]]
            if (numbers := np.unique(np.concatenate([np.zeros(0, int), *each]))).size:
                lines.append(f"{arrow} {number_ranges(numbers)}")
                style["fontcolor"] = ARROW_COLOUR
        label = "".join(rf" {_plain(line)} \l" for line in lines)
        self.graph.edge(top, bottom, self.graphviz.nohtml(label) if label else None, **style)

    def finished(self) -> Any:
        for plate in list(self.plates.values())[1:]:
            self.graph.subgraph(plate)
        return self.graph


def _plain(text: str) -> str:
    """Text in which Graphviz finds no escapes, entities or control characters."""
    text = "\n".join(map(printable, text.split("\n")))
    return text.replace("\\", "\\\\").replace("&", "&amp;").replace("\n", r"\n")
