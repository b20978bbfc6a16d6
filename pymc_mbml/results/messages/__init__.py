"""The messages behind an answer, read from the engine's factors when they are asked for."""

from pymc_mbml.results.messages.collection import Incoming, Messages, messages_of
from pymc_mbml.results.messages.history import History, Recorder
from pymc_mbml.results.messages.schedule import Schedule, Step
from pymc_mbml.results.messages.wiring import Wiring

__all__ = [
    "History",
    "Incoming",
    "Messages",
    "Recorder",
    "Schedule",
    "Step",
    "Wiring",
    "messages_of",
]
