"""The order in which several workers take the tests."""

from collections import defaultdict

# These hold the long tests, which must not be left for last.
_LONG = ("cli", "curta", "daemon", "deploy", "engine")
_LONG_DONE_BY = 0.7  # of the way through the rest


def mixed(items):
    """Spread each folder evenly, so that tests which compute run beside tests which wait."""
    folders = defaultdict(list)
    for item in items:
        folders[item.path.parent.name].append(item)
    places = {
        item: number / len(tests) * (_LONG_DONE_BY if folder in _LONG else 1)
        for folder, tests in folders.items()
        for number, item in enumerate(tests)
    }
    return sorted(items, key=places.get)
