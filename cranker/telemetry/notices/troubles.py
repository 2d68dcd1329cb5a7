"""What is wrong now, of the things that an operator is told about."""

from collections.abc import Mapping, Sequence

from solders.pubkey import Pubkey

from cranker.model.constants import ADVISED_FUNDS, LAMPORTS_PER_SOL
from cranker.model.reasons import MEANING, Reason
from cranker.model.snapshot import Snapshot
from cranker.telemetry.notices.alarms import Trouble

_HALT_PATIENCE_S, _UNREADY_PATIENCE_S = 1.0, 60.0
_LOW_LAMPORTS = LAMPORTS_PER_SOL // 200  # half the least working balance: a payout never causes it
_CAUSE_CHARACTERS = 200
# These pass by themselves, or have a notice of their own.
_UNTOLD_HALTS = (None, Reason.STOPPING, Reason.STANDBY, Reason.UNSETTLED, Reason.WALLET_LOW)


def troubles(
    snapshot: Snapshot, why_unready: Sequence[str], unfit: Mapping[Pubkey, str]
) -> dict[str, Trouble]:
    found, halt = {}, snapshot.halt
    if halt and halt not in _UNTOLD_HALTS:
        ending = f"No longer halted ({halt})."
        found[halt.value] = Trouble(f"Halted ({halt}): {MEANING[halt]}.", ending, _HALT_PATIENCE_S)
    told = {MEANING[each] for each in (Reason.WALLET_LOW, *map(Reason, found))}
    if causes := [cause for cause in why_unready if cause not in told]:
        text = f"Not ready: {causes[0][:_CAUSE_CHARACTERS]}."
        found["unready"] = Trouble(text, "Ready again.", _UNREADY_PATIENCE_S)
    for account, fault in unfit.items():
        found[f"unfit {account}"] = Trouble(f"{account} {fault}.", f"{account} is usable again.")
    for wallet, view in snapshot.wallets.items():
        held = view.balance_lamports + view.fuse_lamports
        if wallet not in unfit and (view.low or held < _LOW_LAMPORTS):
            state = "is too low to pay a fee" if view.low else f"runs low, at {held:,} lamports"
            text = f"Wallet {wallet} {state}. Send it {ADVISED_FUNDS}."
            ending = f"Wallet {wallet} is funded again."
            found[f"low {wallet}"] = Trouble(text, ending, _HALT_PATIENCE_S, extent=int(view.low))
    return found
