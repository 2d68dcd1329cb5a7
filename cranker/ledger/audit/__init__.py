"""Checks the books against the balances on chain."""
