"""The settings' fields. Each description is also the advice in that field's error message."""

from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import Field, PlainValidator, SecretStr
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.access import Access, websocket_url
from cranker.chain.keys.wallets import WalletError, load_wallets, staked_identity
from cranker.chain.replies import CallMade
from cranker.chain.rpc.rates import paced_interval_s
from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.model.policy import Policy, Selection, Shard
from cranker.settings import values
from cranker.settings.proxies import proxy_for

if TYPE_CHECKING:
    from cranker.chain.rpc.bundles import BundleEngine

PREFIX = "CRANKER_"

PROXIES = ("https_proxy", "http_proxy", "all_proxy", "socks_proxy", "wss_proxy", "ws_proxy")

_POLICY = Policy()

NOT_A_PROGRAM = (
    "CRANKER_PROGRAM_ID is not a program on this cluster; "
    "give Curta's address on the cluster that CRANKER_RPC_URL serves"
)


class SettingsError(Exception):
    """A setting is missing or bad. The message is one line, with its name and the remedy."""


def _read(parse: values.Parser) -> PlainValidator:
    return PlainValidator(parse)


def _give(cure: str, **options: Any) -> Any:
    return Field(description=cure, **options)


Lamports = Annotated[
    int, _read(values.lamports), _give("lamports, as 150000, or SOL with the unit, as 0.01 SOL")
]
Addresses = Annotated[
    frozenset[Pubkey], _read(values.addresses), _give("addresses in base58, with commas between")
]
Switch = Annotated[bool, _read(values.switch), _give("on or off")]
Size = Annotated[int, _read(values.size_bytes), _give("a size with its unit, as 500 MB or 2 GB")]
_RATE = _read(values.rate)


class Settings(BaseSettings):
    """All settings. `review` builds them, and also finds mistakes that the library ignores."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, frozen=True, validate_default=False, hide_input_in_errors=True
    )

    rpc_url: Annotated[
        tuple[SecretStr, ...],
        _read(values.http_urls),
        _give("the URL of a Solana RPC endpoint, or several with commas between"),
    ]
    program_id: Annotated[
        Pubkey, _read(values.address), _give("the address of the Curta program, in base58")
    ]
    keypair: Annotated[
        Path,
        _read(values.path),
        _give("the path of a key file, or of a folder of them", repr=False),
    ]
    ws_url: Annotated[
        tuple[SecretStr, ...],
        _read(values.ws_urls),
        _give("websocket URLs with commas between, in the order of the RPC URLs"),
    ] = ()
    rpc_header: Annotated[
        tuple[SecretStr, ...],
        _read(values.headers),
        _give("Name: value for each RPC URL in order, with commas between"),
    ] = ()
    rpc_rate: Annotated[float | None, _RATE, _give("requests a second, as 50")] = None
    send_rate: Annotated[float | None, _RATE, _give("sends a second, as 5")] = None
    scan_interval: Annotated[
        float | None, _read(values.interval_seconds), _give("seconds, as 30")
    ] = None

    direct: Switch = True
    staked_keypair: Annotated[
        Path | None, _read(values.path), _give("the path of a validator's identity key", repr=False)
    ] = None

    bundle_url: Annotated[
        SecretStr | None, _read(values.http_url), _give("the base URL of a Jito block engine")
    ] = None
    bundle_rate: Annotated[float, _RATE, _give("requests a second, as 1")] = 1.0
    bundle_key: Annotated[
        SecretStr | None, _read(values.header_secret), _give("the key exactly as it was issued")
    ] = None

    min_profit: Lamports = _POLICY.min_profit_lamports
    max_loss_per_hour: Lamports = _POLICY.max_loss_per_hour_lamports
    max_loss: Lamports = _POLICY.max_loss_lamports
    max_price: Annotated[
        int | None, _read(values.microlamports), _give("micro-lamports a compute unit, as 5000")
    ] = _POLICY.max_price_microlamports
    dry_run: Switch = _POLICY.dry_run
    fuses: Switch = _POLICY.fuses
    call_cost: Lamports = _POLICY.call_lamports
    call_budget_per_hour: Annotated[
        int, _read(values.calls_an_hour), _give("a number of calls, as 10000")
    ] = _POLICY.call_budget_per_hour
    monthly_cost: Lamports = 0
    payout: Annotated[
        Pubkey | None, _read(values.address), _give("the address of a cold wallet, in base58")
    ] = None
    working_balance: Annotated[
        int, _read(values.working_lamports), _give("SOL with the unit, as 0.1 SOL")
    ] = LAMPORTS_PER_SOL // 10

    shard: Annotated[
        Shard, _read(values.shard), _give("i/n with i counted from 0, as 0/2 or 1/2")
    ] = _POLICY.shard
    allow_models: Addresses = frozenset()
    allow_openers: Addresses = frozenset()
    deny_models: Addresses = frozenset()
    deny_openers: Addresses = frozenset()
    sponsor_models: Addresses = frozenset()
    sponsor_openers: Addresses = frozenset()
    sponsor_budget_per_hour: Lamports = _POLICY.sponsor_budget_per_hour_lamports
    settle_models: Addresses = frozenset()
    settle_openers: Addresses = frozenset()
    settle_grace: Annotated[float, _read(values.seconds), _give("seconds, as 600")] = (
        _POLICY.settle_grace_s
    )

    notify: Annotated[
        tuple[SecretStr, ...],
        _read(values.notify_urls),
        _give("apprise URLs with commas between, as tgram://TOKEN/CHAT"),
    ] = ()
    heartbeat_url: Annotated[
        SecretStr | None, _read(values.http_url), _give("the URL to fetch while all is well")
    ] = None

    rehearsal: Switch = True
    rehearsal_memory: Size = 10**9
    cache_size: Size = 2 * 10**9

    state_dir: Annotated[Path, _read(values.path), _give("the path of a folder")]
    archive_days: Annotated[int | None, _read(values.days), _give("days, as 400")] = None
    metrics_addr: Annotated[
        tuple[str, int], _read(values.host_and_port), _give("host:port, as 127.0.0.1:9464")
    ] = ("127.0.0.1", 9464)
    log_level: Annotated[str, _read(values.log_level), _give("debug, info, warning or error")] = (
        "info"
    )

    # The usual variables, without our prefix.
    https_proxy: SecretStr = Field(SecretStr(""), validation_alias="https_proxy")
    http_proxy: SecretStr = Field(SecretStr(""), validation_alias="http_proxy")
    all_proxy: SecretStr = Field(SecretStr(""), validation_alias="all_proxy")
    # No request goes through these, but they show that the host's address is to be hidden.
    socks_proxy: SecretStr = Field(SecretStr(""), validation_alias="socks_proxy")
    wss_proxy: SecretStr = Field(SecretStr(""), validation_alias="wss_proxy")
    ws_proxy: SecretStr = Field(SecretStr(""), validation_alias="ws_proxy")
    no_proxy: str = Field("", validation_alias="no_proxy")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # A reload brings another process's variables, which this one's must not show through.
        return (init_settings,)

    @property
    def proxy_variable(self) -> str | None:
        """The name of one that sets a proxy, unless NO_PROXY exempts every host."""
        names = (field.upper() for field in PROXIES if getattr(self, field))
        return None if self.no_proxy == "*" else next(names, None)

    @property
    def why_not_direct(self) -> str:
        if self.proxy_variable:
            return f"{self.proxy_variable} is set and CRANKER_DIRECT is not on"
        return "CRANKER_DIRECT is off"

    def behind_its_proxy(self) -> "Settings":
        """QUIC goes round a proxy and shows leaders the host's address, so it must be asked for."""
        unasked = self.proxy_variable and "direct" not in self.model_fields_set
        return self.model_copy(update={"direct": False}) if unasked else self

    @property
    def rpc_urls(self) -> tuple[str, ...]:
        return tuple(url.get_secret_value() for url in self.rpc_url)

    @property
    def ws_urls(self) -> tuple[str, ...]:
        """One for each RPC URL: those that were given, and then derived ones."""
        given = tuple(url.get_secret_value() for url in self.ws_url)
        return given + tuple(map(websocket_url, self.rpc_urls[len(given) :]))

    @property
    def rpc_access(self) -> tuple[Access, ...]:
        return self._with_headers(self.rpc_urls)

    @property
    def ws_access(self) -> tuple[Access, ...]:
        return self._with_headers(self.ws_urls)

    def _with_headers(self, urls: tuple[str, ...]) -> tuple[Access, ...]:
        lines = (line.get_secret_value().partition(":") for line in self.rpc_header[: len(urls)])
        headers = [{name.strip(): value.strip()} if name else {} for name, _, value in lines]
        return tuple(
            Access(url, each or {}, self.proxy_for(url)) for url, each in zip_longest(urls, headers)
        )

    def bundle_engine(
        self, observe: Callable[[CallMade], None] | None = None
    ) -> "BundleEngine | None":
        from cranker.chain.rpc.bundles import BundleEngine  # aiohttp would slow `cranker status`

        if self.bundle_url is None:
            return None
        return BundleEngine(
            self.bundle_url.get_secret_value(),
            key=self.bundle_key.get_secret_value() if self.bundle_key else None,
            proxy=self.proxy_for(self.bundle_url.get_secret_value()),
            rate=self.bundle_rate,
            observe=observe,
        )

    def proxy_for(self, url: str) -> str | None:
        return proxy_for(
            url,
            https_proxy=self.https_proxy.get_secret_value(),
            http_proxy=self.http_proxy.get_secret_value(),
            all_proxy=self.all_proxy.get_secret_value(),
            no_proxy=self.no_proxy,
        )

    def proxy_environment(self) -> dict[str, str]:
        """For a child process, which would not see those that `.env` or a reload gave."""
        proxies = {name: getattr(self, name).get_secret_value() for name in PROXIES}
        return {
            name: text for name, text in (proxies | {"no_proxy": self.no_proxy}).items() if text
        }

    @property
    def notify_urls(self) -> tuple[str, ...]:
        return tuple(url.get_secret_value() for url in self.notify)

    @property
    def metrics_host(self) -> str:
        return self.metrics_addr[0]

    @property
    def metrics_port(self) -> int:
        return self.metrics_addr[1]

    def policy(self) -> Policy:
        return Policy(
            min_profit_lamports=self.min_profit,
            max_loss_per_hour_lamports=self.max_loss_per_hour,
            max_loss_lamports=self.max_loss,
            max_price_microlamports=self.max_price,
            dry_run=self.dry_run,
            fuses=self.fuses,
            call_lamports=self.call_cost,
            call_budget_per_hour=self.call_budget_per_hour,
            shard=self.shard,
            allow=Selection(self.allow_models, self.allow_openers),
            deny=Selection(self.deny_models, self.deny_openers),
            sponsor=Selection(self.sponsor_models, self.sponsor_openers),
            sponsor_budget_per_hour_lamports=self.sponsor_budget_per_hour,
            settle=Selection(self.settle_models, self.settle_openers),
            settle_grace_s=self.settle_grace,
            bundle_interval_s=paced_interval_s(self.bundle_rate) if self.bundle_url else None,
        )

    def wallets(self) -> list[Keypair]:
        try:
            return load_wallets(self.keypair)
        except WalletError as error:
            raise SettingsError(f"{PREFIX}KEYPAIR: {error}") from None

    def staked_key(self, wallets: list[Pubkey]) -> Keypair | None:
        if self.staked_keypair is None:
            return None
        try:
            return staked_identity(load_wallets(self.staked_keypair), wallets)
        except WalletError as error:
            raise SettingsError(f"{PREFIX}STAKED_KEYPAIR: {error}") from None


# Each variable's name, and its field's.
VARIABLES = {
    PREFIX + name.upper(): name
    for name, field in Settings.model_fields.items()
    if field.validation_alias is None
}
ALL_VARIABLES = VARIABLES | {field.upper(): field for field in (*PROXIES, "no_proxy")}


def parser_of(name: str) -> values.Parser:
    """What reads this variable's text, so that it can be read while others are bad."""
    metadata = Settings.model_fields[VARIABLES[name]].metadata
    return cast(values.Parser, next(m.func for m in metadata if isinstance(m, PlainValidator)))
