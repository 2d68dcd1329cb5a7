"""Solana, with no word of curta."""
