"""The order in which several workers take the tests."""

from collections import defaultdict

# These hold the long tests, which must not be left for last.
_LONG = ("cli", "curta", "daemon", "deploy")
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


def simulations(items):
    """These never wait, so a worker that has them all fills every pause of the others."""
    found = [item for item in items if item.path.parent.name == "engine"]
    return found if len(found) < len(items) / 2 else []  # by themselves they are better shared
