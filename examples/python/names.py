"""Asks Waypost's naming service where something is."""

import json
import os
from urllib.parse import quote
from urllib.request import urlopen


def endpoints(name: str) -> list[str]:
    """The AMQP URLs of the live brokers behind a destination, factory or server."""
    naming = os.environ.get("NAMING_URL", "http://127.0.0.1:14080")
    with urlopen(f"{naming}/v1/names/{quote(name)}", timeout=10) as answer:
        urls: list[str] = json.load(answer)["endpoints"]
    if not urls:
        raise SystemExit(f"{name} has no live broker; start one with jmserv")
    return urls
