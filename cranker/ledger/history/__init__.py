"""Books what the chain's history holds and the ledger lacks."""
