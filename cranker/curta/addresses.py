"""The four addresses that the program derives. Deriving one is a search, so they are cached."""

from functools import lru_cache

from solders.pubkey import Pubkey

CONFIG_SEED = b"config"
FEE_VAULT_SEED = b"fee"


@lru_cache(maxsize=1024)
def derive(program_id: Pubkey, *seeds: bytes) -> tuple[Pubkey, int]:
    """An address and its bump."""
    return Pubkey.find_program_address(seeds, program_id)


def config_address(program_id: Pubkey) -> Pubkey:
    return derive(program_id, CONFIG_SEED)[0]


def fee_vault_address(program_id: Pubkey) -> Pubkey:
    return derive(program_id, FEE_VAULT_SEED)[0]


def model_vault_address(program_id: Pubkey, model: Pubkey) -> Pubkey:
    return derive(program_id, b"model-vault", bytes(model))[0]


def event_authority_address(program_id: Pubkey) -> Pubkey:
    return derive(program_id, b"__event_authority")[0]
