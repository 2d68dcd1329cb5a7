"""A process that sends one notice, so that the daemon never imports apprise or waits on it.

It reads a URL, a title and a body as JSON. With no body it only tries to understand the URL.
"""

import json
import os
import sys

NOT_DELIVERED, NOT_UNDERSTOOD = 3, 4


def main() -> int:
    os.nice(10)  # turns come first
    import apprise

    url, title, body = json.load(sys.stdin)
    service = apprise.Apprise()
    if not service.add(url):
        return NOT_UNDERSTOOD
    if body and not service.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        return NOT_DELIVERED
    return 0


if __name__ == "__main__":
    sys.exit(main())
