"""The allowance against the usual kinds of limiter, in simulated time."""

import heapq
import random
from collections import Counter

import pytest

from cranker.chain.rpc.rates import Allowance

SEND, READ, SCAN = "sendTransaction", "getMultipleAccounts", "getProgramAccounts"


def sliding_window(rate):
    taken = []

    def admits(now):
        if len(taken) >= rate and taken[-rate] > now - 1:
            return False
        taken.append(now)
        return True

    return admits


def fixed_window(rate):
    counts = Counter()

    def admits(now):
        counts[int(now)] += 1
        return counts[int(now)] <= rate

    return admits


def token_bucket(rate):
    tokens, filled_at = rate, 0.0

    def admits(now):
        nonlocal tokens, filled_at
        tokens, filled_at = min(rate, tokens + (now - filled_at) * rate), now
        if tokens < 1:
            return False
        tokens -= 1
        return True

    return admits


LIMITERS = [sliding_window, fixed_window, token_bucket]


def keep_sending(allowance, admits, seconds, *, wanted=25, retry_after_s=1.0, start=0.0):
    """A caller that keeps `send_interval_s`, with jitter before the call and on the wire."""
    jitter = random.Random(1)
    times = {"accepted": [], "429": [], "held": []}
    due = start
    while due < start + seconds:
        now = due + jitter.uniform(0, 0.01)
        if (wait_s := allowance.wait_s(SEND, now)) > 0:
            times["held"].append(now)
            due = now + wait_s
            continue
        allowance.start(SEND, now)
        if admits(now + jitter.uniform(0, 0.01)):
            allowance.accepted(SEND, now + 0.02)
            times["accepted"].append(now)
        else:
            allowance.refused(SEND, now, now + 0.02, retry_after_s)
            times["429"].append(now)
        due += max(allowance.send_interval_s(now), 1 / wanted)
    return times


def rate_between(times, start, end):
    return sum(start <= moment < end for moment in times) / (end - start)


@pytest.mark.parametrize("limiter", LIMITERS)
@pytest.mark.parametrize("retry_after_s", [0.0, 1.0])
@pytest.mark.parametrize("wanted", [8, 25, 40])
def test_a_limit_of_five_sends_is_learnt_and_probed_ever_more_rarely(
    limiter, retry_after_s, wanted
):
    times = keep_sending(
        Allowance(None, None), limiter(5), 1200, wanted=wanted, retry_after_s=retry_after_s
    )
    assert rate_between(times["accepted"], 10, 70) >= 4.7
    assert rate_between(times["accepted"], 70, 1200) >= 4.75
    assert len(times["429"]) <= 10
    assert sum(moment > 200 for moment in times["429"]) <= 1


@pytest.mark.parametrize("limiter", LIMITERS)
@pytest.mark.parametrize("rate", [1, 50])
def test_other_limits_are_learnt_too(limiter, rate):
    times = keep_sending(Allowance(None, None), limiter(rate), 300, wanted=4 * rate)
    assert rate_between(times["accepted"], 60, 300) >= 0.85 * rate
    assert len(times["429"]) <= 12


@pytest.mark.parametrize("limiter", LIMITERS)
def test_a_caller_who_keeps_the_interval_of_a_set_rate_is_never_refused(limiter):
    times = keep_sending(Allowance(None, 5), limiter(5), 300)
    assert (times["429"], times["held"]) == ([], [])
    assert 4.7 <= rate_between(times["accepted"], 0, 300) <= 5


def strays(*moments):
    left = list(moments)
    return lambda now: not (left and now >= left[0] and left.pop(0))


def test_one_stray_429_sets_no_limit():
    allowance = Allowance(None, None)
    assert len(keep_sending(allowance, strays(0.1), 5)["429"]) == 1
    assert allowance.send_interval_s(5) == 0


def test_strays_that_looked_like_a_limit_are_forgotten():
    times = keep_sending(Allowance(None, None), strays(0.1, 1.3), 120)
    assert rate_between(times["accepted"], 2, 6) < 10
    assert rate_between(times["accepted"], 60, 120) > 24


def test_a_trickle_of_random_429s_does_not_wear_the_rate_down():
    chance = random.Random(2)
    times = keep_sending(
        Allowance(None, None), lambda _: chance.random() > 0.005, 1200, retry_after_s=0
    )
    assert rate_between(times["accepted"], 900, 1200) > 20


def test_a_set_rate_that_is_too_high_is_lowered():
    times = keep_sending(Allowance(None, 20), sliding_window(5), 300)
    assert rate_between(times["accepted"], 20, 300) >= 4.7
    assert len(times["429"]) <= 10


def test_a_plan_that_is_upgraded_is_noticed():
    allowance = Allowance(None, None)
    keep_sending(allowance, sliding_window(5), 60)
    times = keep_sending(allowance, sliding_window(50), 240, start=60)
    assert rate_between(times["accepted"], 240, 300) > 24


def test_a_burst_is_judged_by_all_its_refusals():
    allowance = Allowance(None, None)
    for began in (0.0, 2.0):
        starts = [began + n / 1000 for n in range(12)]
        for moment in starts:
            allowance.start(SEND, moment)
        for moment in starts[5:]:
            allowance.refused(SEND, moment, moment + 0.05, 1.0)
    assert allowance.sends.rate == 5


@pytest.mark.parametrize(("reads_wanted", "least_reads", "least_sends"), [(3, 2.9, 9), (99, 7, 8)])
def test_reads_and_sends_share_a_request_rate(reads_wanted, least_reads, least_sends):
    allowance, admits = Allowance(20, None), sliding_window(20)
    due, done, held_sends = {True: 0.0, False: 0.0}, Counter(), 0
    while (now := min(due.values())) < 60:
        send = due[True] == now
        if (wait_s := allowance.wait_s(SEND if send else READ, now)) > 0:
            due[send] = now + wait_s + 1e-6
            held_sends += send and now > 5
            continue
        allowance.start(SEND if send else READ, now)
        assert admits(now)
        done[send] += 1
        due[send] = now + (allowance.send_interval_s(now) if send else 1 / reads_wanted)
    assert done[False] / 60 >= least_reads
    assert done[True] / 60 >= least_sends
    assert held_sends == 0


def flood(allowance, admits, seconds, *, retry_after_s=0.0):
    """200 sends a second are wanted, and each answer takes 100 ms, so many are under way."""
    times, answers, now = {True: [], False: []}, [], 0.0
    while now < seconds:
        while answers and answers[0][0] <= now:
            answered_at, started_at, taken = heapq.heappop(answers)
            if taken:
                allowance.accepted(SEND, answered_at)
            else:
                allowance.refused(SEND, started_at, answered_at, retry_after_s)
        assert allowance.wait_s(READ, now) == 0
        if allowance.wait_s(SEND, now) > 0:
            now += 0.005
            continue
        allowance.start(SEND, now)
        times[taken := admits(now)].append(now)
        heapq.heappush(answers, (now + 0.1, now, taken))
        now += max(allowance.send_interval_s(now), 1 / 200)
    return times[True], times[False]


@pytest.mark.parametrize("limiter", LIMITERS)
@pytest.mark.parametrize("rate", [5, 50])
@pytest.mark.parametrize("begins_at", [0, 20])
def test_a_flood_of_sends_learns_its_limit_in_two_seconds_and_holds_up_no_read(
    limiter, rate, begins_at
):
    admits = limiter(rate)
    taken, refused = flood(Allowance(None, None), lambda t: t < begins_at or admits(t), 50)
    learnt_at = refused[0] + 2
    assert rate_between(refused, learnt_at, 50) < 0.5
    assert rate_between(taken, learnt_at, 50) >= 0.85 * rate


def test_a_spell_in_which_all_is_refused_sets_no_limit():
    taken, _ = flood(Allowance(None, None), lambda now: not 20 < now < 23, 40)
    assert rate_between(taken, 27, 40) > 180


def test_a_refusal_holds_up_only_its_method():
    allowance = Allowance(None, None)
    for method in (SCAN, "getBlock", "getSlot"):
        assert allowance.wait_s(READ, 1) == allowance.wait_s(SEND, 1) == 0
        allowance.start(method, 0)
        allowance.refused(method, 0, 0.1, 10)
        assert allowance.wait_s(method, 1) == pytest.approx(9.1)


def test_a_method_that_is_always_refused_lowers_no_other_rate():
    allowance = Allowance(None, None)
    for tenth in range(600):
        now = tenth / 10
        assert allowance.wait_s(READ, now) == 0
        allowance.start(READ, now)
        allowance.accepted(READ, now)
        if not allowance.wait_s(SCAN, now):
            allowance.start(SCAN, now)
            allowance.refused(SCAN, now, now + 0.01, 1)
    assert allowance.requests.rate is None


def test_a_limit_on_all_requests_is_learnt_from_refusals_of_several_methods():
    allowance, admits, refused = Allowance(None, None), sliding_window(10), []
    methods = random.Random(1).choices([READ, "getSignatureStatuses", SEND], k=3_600)
    for step, method in enumerate(methods):
        if not allowance.wait_s(method, now := step / 30):
            allowance.start(method, now)
            if admits(now):
                allowance.accepted(method, now)
            else:
                allowance.refused(method, now, now + 0.01, 0)
                refused.append(now)
    assert 8 <= allowance.requests.rate <= 12
    assert rate_between(refused, 20, 120) < 0.1
