"""/readyz says whether a run could be turned now."""

import pytest

from tests.daemon.scene import SINGLE


@pytest.mark.parametrize(
    ("method", "job"),
    [
        ("sendTransaction", "sending"),
        ("getSignatureStatuses", "reading transaction statuses"),
        ("getFeeForMessage", "asking for fees"),
    ],
)
async def test_not_ready_while_no_endpoint_allows_a_method_that_turning_needs(
    scene, net, method, job
):
    await net.set_faults(disabled_methods=[method])
    run = await net.open_run(SINGLE)
    daemon = await scene.start()

    async def says_why():
        status, body = await daemon.get("/readyz")
        return status == 503 and f"{job} keeps failing: {method}" in body

    await daemon.until(says_why)
    await net.clear_faults()
    await scene.completes(run)
    await daemon.ready()
    await scene.close_books()


async def test_a_node_that_hides_the_epoch_is_named_and_still_used(scene, net):
    await net.set_faults(disabled_methods=["getEpochInfo"])
    daemon = await scene.start()
    await scene.completes(await net.open_run(SINGLE))
    [said] = await daemon.until(lambda: daemon.events("epoch_unknown"))
    assert "getEpochInfo" in said["problem"]
