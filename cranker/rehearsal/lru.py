"""A bounded cache for notes on models and runs, since anyone can create more of those."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LruCache(dict[K, V]):
    """A mapping that evicts its least recently used entry."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def use(self, key: K, make: Callable[[], V]) -> V:
        self[key] = value = self.pop(key) if key in self else make()
        if len(self) > self._capacity:
            del self[next(iter(self))]
        return value
