"""A line that goes to a block engine, and lands whole or not at all."""

from cranker.engine.lines.line import Line
from cranker.model.records import Order


class Bundle(Line):
    """It cannot leave a gap and costs nothing when it fails, so it is simply sent each slot."""

    _sent_slot = -1

    def send(self, read_slot: int) -> list[Order]:
        """What is left of it, once for each read of the head."""
        if self._unjournalled or read_slot <= self._sent_slot:
            return []
        self._sent_slot = read_slot
        return [flight.order for flight in self.flights]
