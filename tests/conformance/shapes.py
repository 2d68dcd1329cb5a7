"""What two clusters' replies must share: fields, types, and the values that bear on money."""

import base64

_EXACT = {
    *("jsonrpc", "method", "id", "status", "code", "err", "version", "executable", "owner"),
    *("space", "fee", "loadedAccountsDataSize", "unitsConsumed", "computeUnitsConsumed"),
    *("costUnits", "index", "programIdIndex", "stackHeight", "outcome"),
}


def shape(value, key=None):
    if key in _EXACT or value is None or isinstance(value, bool):
        return value
    match value:
        case [str(text), "base64"]:
            return f"{len(base64.b64decode(text))} bytes in base64"
        case {"confirmations": _}:
            # A number until the block is finalized, and null from then on.
            return shape({name: each for name, each in value.items() if name != "confirmations"})
        case dict():
            return {name: shape(each, name) for name, each in value.items()}
        case list():
            return [shape(each) for each in value]
    return type(value).__name__


def exchange_shape(exchange):
    found = shape(exchange)
    if exchange["method"] == "getRecentPrioritizationFees":  # One entry for each recent block.
        found["reply"]["result"] = found["reply"]["result"][-1:]
    # Clusters differ in size, and the localnet serves few ports and keeps no credits.
    if exchange["method"] == "getClusterNodes":
        node = next(each for each in found["reply"]["result"] if each["tpuQuic"])
        found["reply"]["result"] = {name: node[name] for name in ("pubkey", "tpuQuic", "clientId")}
    if exchange["method"] == "getVoteAccounts":
        voter = found["reply"]["result"]["current"][0]
        stake = {name: voter[name] for name in ("nodePubkey", "activatedStake")}
        found["reply"]["result"]["current"] = stake
    if exchange["method"] == "getFeeForMessage":
        found["reply"]["result"]["value"] = exchange["reply"]["result"]["value"]
    return found


def differences(expected, found, path=""):
    """Where two shapes part, one line for each place."""
    if isinstance(expected, dict) and isinstance(found, dict):
        pairs = {
            name: (expected.get(name, "absent"), found.get(name, "absent"))
            for name in expected | found
        }
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        pairs = dict(enumerate(zip(expected, found, strict=True)))
    else:
        return [] if expected == found else [f"{path}: recorded {expected}, found {found}"]
    return [line for name, pair in pairs.items() for line in differences(*pair, f"{path}/{name}")]


def compare(recorded, exchanges):
    return differences(
        *(
            {name: exchange_shape(exchange) for name, exchange in side.items()}
            for side in (recorded, exchanges)
        )
    )
