from cranker.model.actions import WalletChanged


def test_the_warning_says_what_the_wallet_holds_and_how_much_to_add(rig):
    rig.saw(WalletChanged(rig.wallet, True, 891_880, needed_lamports=900_880))
    [line] = rig.logs
    assert (line["balance_lamports"], line["needed_lamports"]) == (891_880, 900_880)
    assert "9,000 lamports more" in line["meaning"]
