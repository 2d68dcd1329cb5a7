"""Every CRANKER_* variable, from the environment and `.env`."""

from cranker.settings.model import NOT_A_PROGRAM, Settings, SettingsError
from cranker.settings.review import (
    Review,
    Verdict,
    load_monthly_cost,
    load_state_dir,
    review_environment,
    review_variables,
    settings_from,
)

__all__ = [
    "NOT_A_PROGRAM",
    "Review",
    "Settings",
    "SettingsError",
    "Verdict",
    "load_monthly_cost",
    "load_state_dir",
    "review_environment",
    "review_variables",
    "settings_from",
]
