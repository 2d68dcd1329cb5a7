"""The comparison's HTTP requests: what the daemon reads and sends, and the errors it can meet."""

from solders.message import to_bytes_versioned
from solders.signature import Signature
from solders.sysvar import RENT
from solders.transaction import Transaction

from cranker import curta
from cranker.localnet.standin.program import PROGRAM_DATA_ADDRESS, PROGRAM_ID
from tests.conformance.scene import MODEL, NOWHERE, PENNILESS, UNKNOWN_BLOCKHASH, WALLET
from tests.support.validator_rpc import base64_of

PROCESSED = {"commitment": "processed"}
CONFIRMED = {"commitment": "confirmed"}
BASE64 = PROCESSED | {"encoding": "base64"}
FAR_AHEAD = {"minContextSlot": 2**40}
UNSEEN = str(Signature.from_bytes(bytes(range(64))))


def sliced(length, offset=0):
    return BASE64 | {"dataSlice": {"offset": offset, "length": length}}


def memcmp(offset, expected):
    return {"memcmp": {"offset": offset, "bytes": base64_of(expected), "encoding": "base64"}}


def calls(scene, slot):
    """Name to (method, *params). Sends come last, since they may change the chain."""
    reads = _cluster(slot) | _accounts(scene) | _history(scene) | _simulations(scene)
    return reads | _sends(scene)


def _cluster(slot):
    return {
        "genesis hash": ("getGenesisHash",),
        "health": ("getHealth",),
        "version": ("getVersion",),
        "slot": ("getSlot", PROCESSED),
        "block height": ("getBlockHeight", CONFIRMED),
        "epoch": ("getEpochInfo", CONFIRMED),
        "first block": ("getFirstAvailableBlock",),
        "blockhash": ("getLatestBlockhash", CONFIRMED),
        "unknown blockhash": ("isBlockhashValid", str(UNKNOWN_BLOCKHASH), PROCESSED),
        "rent": ("getMinimumBalanceForRentExemption", 0),
        "prices": ("getRecentPrioritizationFees", []),
        "nodes": ("getClusterNodes",),
        "stakes": ("getVoteAccounts",),
        "leaders": ("getSlotLeaders", slot, 8),
        "too many leaders": ("getSlotLeaders", slot, 5_001),
        "block to come": ("getBlock", slot + 10**7, CONFIRMED),
        "unknown method": ("getNothing",),
        "unknown commitment": ("getSlot", {"commitment": "certain"}),
        "missing parameter": ("getMultipleAccounts",),
    }


def _accounts(scene):
    run, program, wallet = str(scene.run), str(PROGRAM_ID), str(WALLET.pubkey())
    scan = sliced(256) | {"filters": [memcmp(0, curta.RUN_TAG)]}
    in_context = scan | {"withContext": True}
    several = [run, str(NOWHERE), wallet, str(PROGRAM_DATA_ADDRESS)]
    return {
        "balance": ("getBalance", wallet, CONFIRMED),
        "heads": ("getMultipleAccounts", several, sliced(384)),
        "whole accounts": ("getMultipleAccounts", [run, program, str(RENT)], BASE64),
        "slice past the end": ("getMultipleAccounts", [run], sliced(64, offset=10**6)),
        "empty slice": ("getMultipleAccounts", [run], sliced(0)),
        "no accounts": ("getMultipleAccounts", [], BASE64),
        "too many accounts": ("getMultipleAccounts", [run] * 101, sliced(0)),
        "bad address": ("getMultipleAccounts", ["not an address"], BASE64),
        "accounts too early": ("getMultipleAccounts", [run], BASE64 | FAR_AHEAD),
        "missing account": ("getAccountInfo", str(NOWHERE), BASE64),
        "too long for base58": ("getAccountInfo", run, PROCESSED),
        "scan": ("getProgramAccounts", program, in_context),
        "scan without context": ("getProgramAccounts", program, scan),
        "empty scan": ("getProgramAccounts", str(NOWHERE), in_context),
        "scan too early": ("getProgramAccounts", program, in_context | FAR_AHEAD),
        "too many filters": (
            "getProgramAccounts",
            program,
            scan | {"filters": scan["filters"] * 5},
        ),
    }


def _history(scene):
    signatures, wallet = [*scene.landed.values(), UNSEEN], str(WALLET.pubkey())
    form = CONFIRMED | {"encoding": "base64"}
    versioned = form | {"maxSupportedTransactionVersion": 1}
    older = CONFIRMED | {"limit": 2, "before": scene.landed["out of compute"]}
    return {
        "statuses": ("getSignatureStatuses", signatures, {"searchTransactionHistory": False}),
        "old statuses": ("getSignatureStatuses", signatures, {"searchTransactionHistory": True}),
        "too many statuses": ("getSignatureStatuses", [UNSEEN] * 257),
        "signatures": ("getSignaturesForAddress", wallet, CONFIRMED | {"limit": 5}),
        "older signatures": ("getSignaturesForAddress", wallet, older),
        "before the unseen": ("getSignaturesForAddress", wallet, CONFIRMED | {"before": UNSEEN}),
        "no signatures": ("getSignaturesForAddress", str(NOWHERE), CONFIRMED),
        "processed signatures": ("getSignaturesForAddress", wallet, PROCESSED),
        **{
            f"transaction {name}": ("getTransaction", signature, versioned)
            for name, signature in scene.landed.items()
        },
        "transaction unseen": ("getTransaction", UNSEEN, versioned),
        "transaction too new": ("getTransaction", scene.landed["v0"], form),
        "transaction processed": ("getTransaction", scene.landed["won"], BASE64),
    }


def _simulations(scene):
    def fee(transaction):
        return ("getFeeForMessage", base64_of(to_bytes_versioned(transaction.message)), PROCESSED)

    def simulate(transaction, **options):
        usual = BASE64 | {"sigVerify": False, "replaceRecentBlockhash": True}
        return ("simulateTransaction", base64_of(transaction), usual | options)

    after = {"encoding": "base64", "addresses": [str(scene.run), str(WALLET.pubkey())]}
    expired = scene.turn(2, blockhash=UNKNOWN_BLOCKHASH)
    *budget, _ = scene.instructions(2, WALLET.pubkey())
    guess = curta.turn_instruction(
        PROGRAM_ID,
        cranker=WALLET.pubkey(),
        run=scene.run,
        model=MODEL.address,
        metadata=MODEL.metadata,
        weights=[MODEL.sections[3]],
        expected_turn=2,
        nonce=0,
    )
    unsigned_guess = Transaction.new_with_payer([*budget, guess], WALLET.pubkey())
    return {
        "fee": fee(scene.turn(2)),
        "fee v0": fee(scene.turn_v0(2)),
        "fee with unknown blockhash": fee(expired),
        "simulation": simulate(expired, accounts=after),
        "simulation stale": simulate(scene.turn(0, nonce=2), accounts=after),
        "simulation wrong sections": simulate(unsigned_guess),
        "simulation out of compute": simulate(scene.turn(2, units=20_000)),
        "simulation over the loaded limit": simulate(scene.turn(2, loaded_bytes=20_000)),
        "simulation penniless": simulate(scene.turn(2, payer=PENNILESS)),
        "simulation expired": simulate(expired, replaceRecentBlockhash=False),
        "simulation repeated": simulate(scene.turn(0), replaceRecentBlockhash=False),
        "simulation contradictory": simulate(expired, sigVerify=True),
        "simulation too early": simulate(expired, **FAR_AHEAD),
    }


def _sends(scene):
    def send(wire, **options):
        usual = {"encoding": "base64", "skipPreflight": True, "maxRetries": 0}
        return ("sendTransaction", base64_of(wire), usual | options)

    checked = {"skipPreflight": False, "preflightCommitment": "processed"}
    expired = scene.turn(2, blockhash=UNKNOWN_BLOCKHASH)
    forged = Transaction.new_unsigned(scene.turn(2).message)
    return {
        "preflight stale": send(scene.turn(0, nonce=3), **checked),
        "preflight expired": send(expired, **checked),
        "preflight unsigned": send(forged, **checked),
        "send garbage": send(b"\x01\x02\x03"),
        "send oversized": send(bytes(scene.turn(2)) + bytes(1_000)),
        "send expired": send(expired),
        "send repeated": send(scene.turn(0)),
        "send penniless": send(scene.turn(2, payer=PENNILESS)),
        "send": send(scene.turn(2)),
    }


_HEALTH = '{"jsonrpc": "2.0", "id": 1, "method": "getHealth"}'

# Name to (content type, body), for what is wrong outside the method and its parameters.
RAW_REQUESTS = {
    "batch": ("application/json", f"[{_HEALTH}, {_HEALTH}]"),
    "not JSON": ("application/json", "{"),
    "not JSON-RPC": ("application/json", '{"id": 1}'),
    "wrong content type": ("text/plain", _HEALTH),
    "body too large": ("application/json", _HEALTH + " " * 60_000),
}
