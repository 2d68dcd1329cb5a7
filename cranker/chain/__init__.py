"""Solana clients and keys. Nothing here depends on the Curta protocol."""
