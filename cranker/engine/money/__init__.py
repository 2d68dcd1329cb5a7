"""Fuses, wallets, fees and the loss limits."""
