"""The schedule of a plan, written out as a Python function."""

import keyword
import re
import unicodedata

from pymc_mbml.algorithms.choice import guess_settings
from pymc_mbml.algorithms.exact import independent_blocks
from pymc_mbml.algorithms.outline import block_lines
from pymc_mbml.algorithms.propagation.run import Settings, obstacle
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.lowering.diagram import data_names
from pymc_mbml.results.messages.listing import number_ranges, printable
from pymc_mbml.results.messages.schedule import Schedule

STAGES = {
    "exact": "One pass solves each block exactly:",
    "ep": "Expectation propagation sweeps over these blocks until the messages settle:",
    "vmp": "Variational message passing sweeps over these blocks until the messages settle:",
}
LONGEST_LINE = 100


class Identifiers:
    """Distinct Python names that resemble the user's."""

    def __init__(self) -> None:
        self.taken = {"infer", "mb", "messages", "model", "posterior", "with_data", "__debug__"}

    def new(self, text: str) -> str:
        letters = unicodedata.normalize("NFKC", text)  # as Python does to identifiers
        name = re.sub("_+", "_", "".join(c if f"_{c}".isidentifier() else "_" for c in letters))
        name = name if name.isidentifier() else f"_{name}"
        while name in self.taken or keyword.iskeyword(name):
            name += "_"
        self.taken.add(name)
        return name


def source_of(schedule: Schedule) -> str:
    lowered, structure = schedule.wiring.lowered, schedule.wiring.structure
    identifiers, method = Identifiers(), _method(structure)
    arguments = {name: identifiers.new(name) for name in data_names(lowered.outline)}
    body = ['"""The marginals for these data. `model` is by default the one in context."""']
    if arguments:
        body += _listed("model = with_data(model, {", _items(arguments), "})")
    body += ["", f"# {STAGES[method]}"]
    for how, names in block_lines(structure):
        body.append(printable(f"#   {quoted(names)}: {how}"))
    if method != "exact":
        body.append(
            "# This approximation is unchecked, so the default of mb.infer may differ from it."
        )
    body += [f"posterior = mb.infer(model, method={method!r})", "messages = posterior.messages"]
    marginals = {name: f"posterior[{name!r}]" for name in lowered.free_names}
    for name in schedule.names:
        body += ["", f"# The messages to {name!r}, with their numbers in the schedule."]
        parts = []
        for sender, (numbers, _) in schedule.between(name).items():
            parts.append(
                identifiers.new(f"{name}_prior" if sender == name else f"{sender}_to_{name}")
            )
            call = f"messages.sent({sender!r}, to={name!r})"
            body.append(f"{parts[-1]} = {call}  # {number_ranges(numbers)}")
        marginals[name] = " * ".join(parts)
    body += ["", "# A marginal is the product of the messages that reach its variable."]
    body += _listed("return {", _items(marginals), "}")
    head = ["import pymc_mbml as mb", "from pymc_mbml.views.data import with_data", "", ""]
    head += _listed("def infer(", [*arguments.values(), "model=None"], "):")
    lines = [*head, *(f"    {line}" for line in body)]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _method(structure: Structure) -> str:
    """The one whose answer is a product of messages."""
    if independent_blocks(structure):
        return "exact"
    if (settings := guess_settings(structure)) is None:
        reason = obstacle(structure, Settings()) or obstacle(structure, Settings(variational=True))
        raise UnsupportedModelError(f"There are no messages to write out: {reason}.")
    return "vmp" if settings.variational else "ep"


def _items(values: dict[str, str]) -> list[str]:
    return [f"{name!r}: {value}" for name, value in values.items()]


def _listed(opening: str, items: list[str], closing: str) -> list[str]:
    line = opening + ", ".join(items) + closing
    if len(line) + 4 <= LONGEST_LINE:
        return [line]
    return [opening, *(f"    {item}," for item in items), closing]
