"""What a seed draws before it is played: a cluster, the daemon's settings, and the hazards."""

from random import Random

from cranker.localnet.profiles import PROFILES
from tests.simulation.hazards import HAZARDS


class Draw:
    def __init__(self, seed, without=(), added=()):
        """`without` and `added` name hazards to leave out and to put in, whatever it draws."""
        self.seed, dice = seed, Random(seed)
        self.profile = dice.choice([name for name in PROFILES if name != "fast"])
        self.overrides = {
            "account_limit": dice.choice((1_700_000, 1_700_000, 3_200_000, 8_000_000)),
            "blockhash_life_blocks": dice.choice((60, 150)),
            "epoch_slots": dice.choice((128, 512)),
            "skipped_share": dice.choice((0.0, 0.0, 0.05)),
            "history_transactions": 10**6,  # so that a node with history has all of it
        }
        hourly = dice.choice((100_000, 500_000, 10_000_000))
        self.variables = {
            "max_loss_per_hour": hourly,
            "max_loss": hourly * dice.choice((1, 5)),
            "fuses": dice.choice(("on", "on", "on", "off")),
            "direct": dice.choice(("on", "on", "off")),
            "rehearsal": dice.choice(("on",) * 7 + ("off",)),
        }
        self.endpoints = dice.choice((1, 1, 2))
        self.pays_out, self.bundles = dice.random() < 0.3, dice.random() < 0.15
        self.storm_s = dice.choice((20, 45, 90))
        share = dice.choice((0.1, 0.2, 0.4))
        self.wallet_count = dice.choice((1, 1, 1, 2))
        self.variables["call_budget_per_hour"] = dice.choice((1_000, 10_000, 10_000))
        self.sponsor_budget = dice.choice((0, 0, 0, 30_000, 300_000))
        self.settles = dice.random() < 0.25
        self.overrides["slices_notifications"] = dice.random() < 0.6
        self.has_history = dice.random() < 0.85
        self.hazards = [
            name
            for name in HAZARDS
            if name in added
            or (self.dice(f"draws {name}").random() < share and name not in without)
        ]

    def dice(self, name):
        """Each user has its own, so that leaving out one hazard does not change the others."""
        return Random(f"{self.seed} {name}")
