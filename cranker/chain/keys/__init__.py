"""The wallets' and fuses' keys, and keeping secrets out of what we print."""
