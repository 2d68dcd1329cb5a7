import asyncio

import pytest

from cranker.chain import pauses


async def test_a_deadline_that_passed_during_a_pause_is_set_again(monkeypatch):
    """The ledger's writes have such a deadline, which outlasts any pause that a test can make."""
    # Each deadline is read when it is set and when it fires: the first fires a minute late.
    readings = [0.0, 60.0, 60.0, 60.001]
    monkeypatch.setattr(pauses, "monotonic", lambda: readings.pop(0))
    with pytest.raises(TimeoutError):
        async with pauses.timeout_excusing_pauses(0.001):
            await asyncio.Event().wait()
    assert not readings
