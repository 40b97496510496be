"""A producer and a consumer for the fault harness, which print what they see as history records.

Arguments: the brokers' URLs, the file that stops the producer, and the queue to read.
"""

import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from proton import Message, ProtonException
from proton.utils import BlockingConnection

QUEUES = ["work.A", "work.B", "work.C", "work.P"]
PATIENCE = 6
# Proton raises the second when a timer fires on a transport that has just ended.
BROKEN = (ProtonException, AttributeError)


def record(kind: str, message: Message, **fields: object) -> None:
    identity = {key: message.properties[key] for key in ("producer", "number")}
    line = json.dumps({"record": kind, "time": time.time(), "message": identity, **fields})
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def keep_trying(urls: list[str], work: Callable[[BlockingConnection], None]) -> None:
    """Goes from broker to broker until `work` has returned."""
    for url in itertools.cycle(urls):
        connection = None
        try:
            connection = BlockingConnection(url, timeout=PATIENCE, heartbeat=4)
            return work(connection)
        except BROKEN as error:
            print(time.time(), url, repr(error), file=sys.stderr, flush=True)
            time.sleep(0.1)
        finally:
            if connection:
                with suppress(*BROKEN):
                    connection.close()


class Producer:
    """Sends each message until it is accepted, and relies on `duplicateKey` to store it once."""

    def __init__(self, stop: Path) -> None:
        self.messages = self.compose(stop)
        self.current = next(self.messages, None)

    @staticmethod
    def compose(stop: Path) -> Iterator[Message]:
        for number, queue in enumerate(itertools.cycle(QUEUES)):
            if stop.exists():
                return
            properties = {"producer": "python", "number": number, "duplicateKey": f"key {number}"}
            message = Message(address=queue, body="lemons", durable=True, properties=properties)
            record("sent", message, destination=queue, must_arrive=True, lane=4, transaction=None)
            yield message

    def work(self, connection: BlockingConnection) -> None:
        senders = {queue: connection.create_sender(queue) for queue in QUEUES}
        while self.current:
            senders[self.current.address].send(self.current)
            record("send-ended", self.current, fate="done")
            time.sleep(0.1)
            self.current = next(self.messages, None)
        print("the producer has stopped", file=sys.stderr, flush=True)


def consume(connection: BlockingConnection, queue: str) -> None:
    receiver = connection.create_receiver(queue)
    while True:
        message = receiver.receive(timeout=None)
        is_marked = message.delivery_count > 0
        record("received", message, subscription=queue, link="python", redelivered=is_marked)
        record("acknowledged", message, subscription=queue, transaction=None)
        receiver.accept()


def main() -> None:
    urls, stop, queue = sys.argv[1].split(","), Path(sys.argv[2]), sys.argv[3]
    threading.Thread(target=keep_trying, args=(urls, Producer(stop).work), daemon=True).start()
    keep_trying(urls[::-1], lambda connection: consume(connection, queue))


if __name__ == "__main__":
    main()
