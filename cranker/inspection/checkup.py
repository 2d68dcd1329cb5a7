"""Runs the checks that need valid settings, in order of dependence."""

from collections.abc import Callable

from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError, QuotaSpent, RateLimited
from cranker.chain.retries import with_retries
from cranker.chain.rpc.bundles import BundleEngine
from cranker.inspection import reads
from cranker.inspection.endpoints import check_endpoints
from cranker.inspection.findings import Finding, Grade, Topic
from cranker.inspection.leaders import check_leaders
from cranker.inspection.program import check_program
from cranker.inspection.state import check_state
from cranker.inspection.wallets import check_payout, check_wallets
from cranker.settings import Settings

_BUNDLE_TRIES = 3
_LONGEST_WAIT_S = 3.0


async def check_all(
    settings: Settings, wallets: list[Pubkey], tell: Callable[[Topic], None]
) -> None:
    endpoints = await check_endpoints(settings)
    for topic in endpoints.topics:
        tell(topic)
    if engine := settings.bundle_engine():
        async with engine:
            tell(Topic(f"Bundle engine {engine.label}", [await _tip_accounts(engine)]))
    tell(check_state(settings.state_dir, settings.program_id, endpoints.genesis_hash))
    if not endpoints.usable_urls:
        tell(Topic("Wallets and program", [Finding(Grade.SKIP, "all", "no endpoint answers")]))
        return
    async with reads.node_for(settings, endpoints.usable_urls, endpoints.genesis_hash) as node:
        tell(await check_leaders(node, settings, settings.staked_key(wallets)))
        tell(await check_wallets(node, settings, wallets))
        if settings.payout:
            tell(await check_payout(node, settings, settings.payout))
        tell(await check_program(node, settings, wallets[0]))


async def _tip_accounts(engine: BundleEngine) -> Finding:
    try:
        accounts = await with_retries(
            engine.tip_accounts,
            attempts=_BUNDLE_TRIES,
            longest_s=_LONGEST_WAIT_S,
            when=lambda error: isinstance(error, RateLimited),  # a running daemon shares the limit
        )
    except ChainError as error:
        if isinstance(error, RateLimited) and not isinstance(error, QuotaSpent):
            detail = "its rate limit is used up; is a daemon sending bundles?"
            return Finding(Grade.WARN, "tips", detail)
        cure = "check CRANKER_BUNDLE_URL and CRANKER_BUNDLE_KEY"
        return Finding(Grade.FAIL, "tips", f"{error}; {cure}")
    return Finding(Grade.PASS, "tips", f"names {len(accounts)} accounts")
