"""What a real process prints, serves and stores."""

from base64 import b64encode


async def test_no_secret_reaches_any_output_at_debug_level(scene, net):
    secrets = ["user-7f3a", "password-91bc", "path-5d2e8a", "query-c40f6b", "engine-key-e81d"]
    user, password, path, query, key = secrets

    def with_secrets(url):
        return url.replace("://", f"://{user}:{password}@") + f"/{path}?api-key={query}"

    second, second_ws = await net.add_endpoint()
    await net.set_faults(1, down=True)
    await net.set_faults(html=0.05, server_errors=0.05, truncated=0.05, drop_sends=0.5)
    daemon = await scene.start(
        rpc_url=",".join(map(with_secrets, [net.rpc_url, second])),
        ws_url=",".join(map(with_secrets, [net.ws_url, second_ws])),
        bundle_url=with_secrets(net.bundle_url),
        bundle_key=key,
        log_level="debug",
    )
    run = await net.open_run()
    await scene.at_least(1, scene.won)
    await net.clear_faults()
    await scene.completes(run)
    await scene.quiet()
    await net.set_faults(0, down=True)
    await net.set_faults(1, down=True)
    await daemon.until(lambda: daemon.events("websocket_lost"))
    served = [(await daemon.get(route))[1] for route in ("/metrics", "/healthz", "/readyz")]
    report, _ = await scene.close_books()

    files = [path for path in daemon.variables["state_dir"].rglob("*") if path.is_file()]
    everything = "".join([daemon.output, *served, str(report)]).encode()
    everything += b"".join(file.read_bytes() for file in files)
    wallet = scene.wallet
    secrets += [str(wallet), str(list(bytes(wallet))[:8])[1:-1]]
    secrets += [b64encode(f"{user}:{password}".encode()).decode()]
    assert [secret for secret in secrets if secret.encode() in everything] == []
    assert wallet.secret()[:32] not in everything
    assert daemon.events("transaction_booked")
