"""The checks of CRANKER_NOTIFY and CRANKER_HEARTBEAT_URL."""

import asyncio

from cranker.inspection.findings import Finding, Grade, Topic
from cranker.settings import Settings
from cranker.telemetry.notices import delivery

_TEST = "This is a test from `cranker check --notify`."


async def check_notices(settings: Settings, *, sending: bool) -> Topic:
    urls, proxies = settings.notify_urls, settings.proxy_environment()
    tries = (delivery.deliver(url, "Cranker", _TEST * sending, proxies) for url in urls)
    passed = "took a test message" if sending else "is understood; --notify sends a test"
    findings = [
        Finding(Grade.FAIL if fault else Grade.PASS, f"URL {place}", fault or passed)
        for place, fault in enumerate(await asyncio.gather(*tries), start=1)
    ]
    if sending and settings.heartbeat_url:
        url = settings.heartbeat_url.get_secret_value()
        fault = await delivery.beat(url, settings.proxy_for(url))
        findings.append(
            Finding(Grade.FAIL if fault else Grade.PASS, "heartbeat", fault or "answers")
        )
    nowhere = Finding(Grade.FAIL, "all", "CRANKER_NOTIFY is not set, so there is nobody to tell")
    return Topic("Notices", findings or [nowhere])
