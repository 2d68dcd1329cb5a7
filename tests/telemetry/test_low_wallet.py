from pathlib import Path

from cranker.model.actions import HaltChanged, WalletChanged
from cranker.model.constants import ADVISED_FUNDS
from cranker.model.reasons import Reason


def test_the_warnings_and_the_manual_advise_one_amount(rig):
    rig.saw(WalletChanged(rig.wallet, True, 891_880), HaltChanged(Reason.WALLET_LOW))
    low, halted = rig.logs
    assert low["balance_lamports"] == 891_880
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert all(ADVISED_FUNDS in text for text in (low["meaning"], manual))
    assert "SOL" not in halted["meaning"]  # it cannot know whether a program owns the wallet
