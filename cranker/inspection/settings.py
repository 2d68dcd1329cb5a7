"""The checks of the settings and the key files."""

from pathlib import Path

from solders.pubkey import Pubkey

from cranker.chain.keys.wallets import WalletError, read_wallets, staked_identity
from cranker.inspection.findings import Finding, Grade, Topic
from cranker.model.words import plural
from cranker.settings import Review

_KEYPAIR, _STAKED_KEYPAIR = "CRANKER_KEYPAIR", "CRANKER_STAKED_KEYPAIR"


def check_settings(review: Review) -> tuple[Topic, list[Pubkey]]:
    """The wallets come with it, and are none if the keys cannot be read."""
    findings: list[Finding] = []
    wallets: list[Pubkey] = []
    for verdict in review.verdicts:
        if verdict.problem:
            grade = Grade.FAIL if verdict.fatal else Grade.WARN
            detail = verdict.problem.removeprefix(verdict.name).lstrip(", ")
            findings.append(Finding(grade, verdict.name, detail))
        elif verdict.name == _KEYPAIR and isinstance(verdict.value, Path):
            keys, wallets = _check_keys(verdict.value)
            findings += keys
        elif verdict.name == _STAKED_KEYPAIR and isinstance(verdict.value, Path):
            findings += _check_staked_key(verdict.value, wallets)
        elif verdict.given:
            detail = f"is read as {verdict.reading}" if verdict.reading else "is well formed"
            findings.append(Finding(Grade.PASS, verdict.name, detail))
    defaults = sum(not (verdict.given or verdict.problem) for verdict in review.verdicts)
    findings.append(Finding(Grade.PASS, f"{defaults} others", "have their defaults"))
    return Topic("Settings", findings), wallets


def _check_keys(path: Path) -> tuple[list[Finding], list[Pubkey]]:
    try:
        found = read_wallets(path)
    except WalletError as error:
        return [Finding(Grade.FAIL, _KEYPAIR, str(error))], []
    count = len(found.keypairs)
    findings = [Finding(Grade.PASS, _KEYPAIR, f"holds {plural(count, 'key')}")]
    findings += [Finding(Grade.WARN, _KEYPAIR, warning) for warning in found.warnings]
    return findings, [keypair.pubkey() for keypair in found.keypairs]


def _check_staked_key(path: Path, wallets: list[Pubkey]) -> list[Finding]:
    try:
        found = read_wallets(path)
        identity = staked_identity(found.keypairs, wallets).pubkey()
    except WalletError as error:
        return [Finding(Grade.FAIL, _STAKED_KEYPAIR, str(error))]
    warnings = [Finding(Grade.WARN, _STAKED_KEYPAIR, warning) for warning in found.warnings]
    return [Finding(Grade.PASS, _STAKED_KEYPAIR, f"is the identity {identity}"), *warnings]
