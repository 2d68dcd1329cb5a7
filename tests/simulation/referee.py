"""What must hold at every step, judged from the chain's side alone."""

import asyncio
import hashlib
from collections import Counter, deque

from cranker.chain.keys.fuses import fuse_keys
from cranker.localnet.books import TIP_ACCOUNTS
from cranker.model.constants import HOUR_S


class Limits:
    """One daemon's loss limits, against what its keys truly gained and lost.

    A scenario whose limits may be passed, or begin anew, sets `enforced` or calls `forget`.
    """

    def __init__(self, keys):
        self.keys, self.enforced = keys, True
        self.hourly_lamports = self.total_lamports = 0
        # By wallet, the most that it paid beyond one quote; by unseen daemon, its own limit.
        self.excess_lamports = Counter()
        self.net_lamports = self.worst_fall_lamports = 0
        self.forget()

    def forget(self):
        self._peak_lamports = self.net_lamports
        self._peaks = deque()  # before each loss of the last hour, unless a later one was as high

    def hourly_fall_lamports(self, now):
        while self._peaks and self._peaks[0][0] < now - HOUR_S:
            self._peaks.popleft()
        return max(0, self._peaks[0][1] - self.net_lamports) if self._peaks else 0

    @property
    def total_fall_lamports(self):
        return self._peak_lamports - self.net_lamports

    def count(self, lamports, now):
        if lamports < 0:
            while self._peaks and self._peaks[-1][1] <= self.net_lamports:
                self._peaks.pop()
            self._peaks.append((now, self.net_lamports))
        self.net_lamports += lamports
        self._peak_lamports = max(self._peak_lamports, self.net_lamports)
        self.worst_fall_lamports = max(self.worst_fall_lamports, self.total_fall_lamports)
        if self.enforced:
            hourly, total = self.hourly_fall_lamports(now), self.total_fall_lamports
            excess = self.excess_lamports.total()
            assert hourly - excess <= self.hourly_lamports, f"the hourly limit: {hourly:,} lost"
            assert total - excess <= self.total_lamports, f"the total limit: {total:,} lost"


class Referee:
    def __init__(self, cluster):
        self.journaled = set()  # signatures that have reached any daemon's disk
        self.payments = Counter()  # that landed, by wallet, payee and lamports
        self.on_sent = []  # told of each transaction of a daemon's that reaches the cluster
        self.misquoted = False  # then what a wallet signs may pass a limit, as the manual says
        self._trace = hashlib.sha256()
        self._limits, self._fuses = [], set()
        self._sent = {}
        self._gifts = Counter()  # what strangers gave each fuse, until it is spent
        self._confirmed = cluster.chain.head
        self._loop = asyncio.get_running_loop()
        forward, forward_bundle = cluster.forward, cluster.forward_bundle

        def checked(parsed, *args, **options):
            self._saw_sent(parsed)
            forward(parsed, *args, **options)

        def checked_bundle(bundle):
            for parsed in bundle:
                self._saw_sent(parsed)
            forward_bundle(bundle)

        cluster.forward, cluster.forward_bundle = checked, checked_bundle
        cluster.on_block.append(self._saw_block)

    @property
    def trace(self):
        """Two simulations have the same one only if they sent, landed and logged the same."""
        return self._trace.hexdigest()[:16]

    def note(self, *facts):
        self._trace.update(repr((self._loop.time(), *facts)).encode())

    def follow(self, daemon, settings):
        if daemon.limits is None:
            fuses = {fuse.pubkey() for wallet in daemon.wallets for fuse in fuse_keys(wallet)}
            daemon.limits = Limits(fuses | {wallet.pubkey() for wallet in daemon.wallets})
            self._limits.append(daemon.limits)
            self._fuses |= fuses
        limits, sponsored = daemon.limits, settings.sponsor_budget_per_hour
        limits.hourly_lamports = max(limits.hourly_lamports, settings.max_loss_per_hour + sponsored)
        limits.total_lamports = max(limits.total_lamports, settings.max_loss + sponsored)

    def _saw_sent(self, parsed):
        if any(parsed.payer in limits.keys for limits in self._limits):
            self.note(parsed.signature)
            self._sent[parsed.signature] = parsed
            for listener in self.on_sent:
                listener(parsed)
            if parsed.signature not in self.journaled:
                self._loop.fail(AssertionError(f"{parsed.signature} was sent, and never journaled"))

    def _saw_block(self, head):
        block = head.ancestor(1)
        if block.slot <= self._confirmed.slot:
            return
        self._confirmed, changes = block, Counter()
        for landed in block.landed.values():
            self.note(landed.signature, landed.error)
            if parsed := self._sent.get(landed.signature):
                owners = [limits for limits in self._limits if parsed.payer in limits.keys]
                change = self._change_lamports(parsed, landed, owners[0].keys)
                for limits in owners:
                    changes[limits] += change
                    if self.misquoted and parsed.payer not in self._fuses:
                        excess = landed.fee_lamports - parsed.terms.fee_lamports()
                        limits.excess_lamports |= Counter({parsed.payer: excess})
            else:
                self._note_gifts(landed)
        for limits, lamports in changes.items():
            limits.count(lamports, self._loop.time())

    def _change_lamports(self, parsed, landed, keys):
        """Taking money out is no loss, and nor is a fee that a stranger's gift pays."""
        for source, to, lamports in parsed.transfers():
            if to not in keys and to not in TIP_ACCOUNTS:
                self.payments[source, to, lamports] += landed.error is None
                return 0
        moves = zip(parsed.keys, landed.balances_before, landed.balances_after, strict=True)
        change = sum(after - before for key, before, after in moves if key in keys)
        spent = min(self._gifts[parsed.payer], max(0, -change))
        self._gifts[parsed.payer] -= spent
        return change + spent

    def _note_gifts(self, landed):
        for fuse in self._fuses:
            if (at := landed.keys.find(bytes(fuse))) > 0:
                rise = landed.balances_after[at // 32] - landed.balances_before[at // 32]
                self._gifts[fuse] += max(0, rise)
