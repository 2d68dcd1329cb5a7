"""Turns Curta runs on Solana. `cranker.curta` is the only library API."""
