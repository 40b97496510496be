"""Stock python-qpid-proton, with its defaults, at a destination's home and at a gateway."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import pytest
from proton import Event, Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import AtMostOnce, Container, Copy, DurableSubscription, Selector
from proton.utils import BlockingConnection, BlockingReceiver, LinkDetached

from conftest import DEADLINE, Domain

Connect = Callable[..., BlockingConnection]


def send(connection: BlockingConnection, address: str, bodies: Iterable[object]) -> None:
    sender = connection.create_sender(address)
    for body in bodies:
        sender.send(Message(body=body, durable=True))
    sender.close()


def take(receiver: BlockingReceiver, count: int) -> list[object]:
    bodies = []
    for _ in range(count):
        bodies.append(receiver.receive(timeout=DEADLINE).body)
        receiver.accept()
    return bodies


def test_bodies_arrive_in_order(domain: Domain, url: str, connect: Connect) -> None:
    queue, connection = domain.create("queue"), connect(url)
    bodies = ["grüße", 7, {"a": [1.5, None]}, "x" * 300_000]
    send(connection, queue, bodies)
    assert take(connection.create_receiver(queue, credit=10), 4) == bodies


def test_first_use_without_a_hint_creates_a_queue(url: str, connect: Connect) -> None:
    name, connection = f"fresh.{url.rpartition(':')[2]}", connect(url, sasl_enabled=False)
    send(connection, name, ["kept for later"])
    assert take(connection.create_receiver(name), 1) == ["kept for later"]


def test_two_runs_that_number_alike_are_no_duplicates(
    domain: Domain, url: str, connect: Connect
) -> None:
    queue = domain.create("queue")
    for run in "ab":
        connection = connect(url)
        sender = connection.create_sender(queue)
        for number in range(1, 101):
            sender.send(Message(id=number, body=f"{run}{number}", durable=True))
    expected = [f"{run}{number}" for run in "ab" for number in range(1, 101)]
    assert take(connect(url).create_receiver(queue, credit=100), 200) == expected


def test_selector_with_a_symbolic_descriptor(domain: Domain, url: str, connect: Connect) -> None:
    queue, connection = domain.create("queue"), connect(url)
    sender = connection.create_sender(queue)
    for size in (1, 5, 2):
        sender.send(Message(body=size, properties={"size": size}))
    assert take(connection.create_receiver(queue, options=Selector("size > 4")), 1) == [5]
    with pytest.raises(LinkDetached, match="selector"):
        connection.create_receiver(queue, name="bad", options=Selector("size > > 4"))


def test_default_link_names_may_repeat(domain: Domain, url: str, connect: Connect) -> None:
    queue, connection = domain.create("queue"), connect(url)
    for number in range(3):
        send(connection, queue, [number])
        receiver = connection.create_receiver(queue)
        assert take(receiver, 1) == [number]
        receiver.close()


def test_release_brings_a_message_back_uncounted(
    domain: Domain, url: str, connect: Connect
) -> None:
    queue, connection = domain.create("queue"), connect(url)
    send(connection, queue, ["again"])
    receiver = connection.create_receiver(queue)
    for _ in range(15):
        assert receiver.receive().delivery_count == 0
        receiver.release()


def test_browsing_and_presettled_receiving(domain: Domain, url: str, connect: Connect) -> None:
    queue, connection = domain.create("queue"), connect(url)
    send(connection, queue, [1, 2])
    browser = connection.create_receiver(queue, name="browser", options=Copy())
    assert take(browser, 2) == [1, 2]
    taker = connection.create_receiver(queue, name="taker", options=AtMostOnce())
    assert [taker.receive().body, taker.receive().body] == [1, 2]
    taker.close()
    send(connection, queue, [3])
    assert take(connection.create_receiver(queue), 1) == [3]


def test_dynamic_receiver_gets_replies(domain: Domain, url: str, connect: Connect) -> None:
    replies = connect(url).create_receiver(None, dynamic=True)
    anonymous = connect(domain.urls["A"]).create_sender(None)
    anonymous.send(Message(address=replies.remote_source.address, body="pong"))
    assert take(replies, 1) == ["pong"]


def test_durable_subscription_is_named_by_container_and_link(
    domain: Domain, url: str, connect: Connect
) -> None:
    topic = domain.create("topic")

    def subscribe() -> BlockingReceiver:
        container = Container()
        container.container_id = f"client of {topic}"
        connection = connect(url, container=container)
        return connection.create_receiver(topic, name="news", options=DurableSubscription())

    subscribe().connection.close()
    send(connect(url), topic, ["while away"])
    assert take(subscribe(), 1) == ["while away"]


class Mover(MessagingHandler, TransactionHandler):
    """Moves one message in a transaction, after a first attempt that it aborts."""

    def __init__(self, url: str, source: str, target: str) -> None:
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.source, self.target = url, source, target
        self.outcomes: list[str] = []

    def on_start(self, event: Event) -> None:
        self.container = event.container
        self.deadline = self.container.schedule(DEADLINE, self)
        self.connection = self.container.connect(self.url, reconnect=False)
        self.receiver = self.container.create_receiver(self.connection, self.source)
        self.sender = self.container.create_sender(self.connection, self.target)
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event: Event) -> None:
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event: Event) -> None:
        self.transaction.accept(event.delivery)
        body = f"{event.message.body}, attempt {len(self.outcomes) + 1}"
        self.transaction.send(self.sender, Message(body=body, durable=True))

    def on_settled(self, event: Event) -> None:
        if event.link == self.sender:
            (self.transaction.commit if self.outcomes else self.transaction.abort)()

    def on_transaction_aborted(self, event: Event) -> None:
        self.outcomes.append("aborted")
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_committed(self, event: Event) -> None:
        self.outcomes.append("committed")
        self.deadline.cancel()
        self.connection.close()

    def on_timer_task(self, event: Event) -> None:
        self.container.stop()


def test_transactions(domain: Domain, url: str, connect: Connect) -> None:
    source, target, connection = domain.create("queue"), domain.create("queue"), connect(url)
    send(connection, source, ["first", "second"])
    mover = Mover(url, source, target)
    Container(mover).run()
    assert mover.outcomes == ["aborted", "committed"]
    assert take(connection.create_receiver(target), 1) == ["first, attempt 2"]
    assert take(connection.create_receiver(source), 1) == ["second"]


def test_accepted_messages_survive_a_kill(domain: Domain, connect: Connect) -> None:
    queue, topic = domain.create("queue"), domain.create("topic", server="B")
    at_a, at_b = connect(domain.urls["A"]), connect(domain.urls["B"])
    subscribers = [connection.create_receiver(topic) for connection in (at_a, at_b)]
    send(at_a, topic, ["from A"])
    assert [take(subscriber, 1) for subscriber in subscribers] == [["from A"], ["from A"]]
    send(at_a, queue, range(20))
    send(at_b, queue, range(20, 40))

    at_a.close()
    domain.kill("A")
    domain.start_broker("A")

    send(at_b, queue, [40])
    assert take(at_b.create_receiver(queue, credit=10), 41) == list(range(41))


@pytest.mark.parametrize(
    ("example", "destination", "output"),
    [
        ("queue_example", ("queue", "orders", "A"), "two crates of lemons\n"),
        (
            "federated_topic_example",
            ("topic", "prices", "B"),
            "at A: lemons 1.20\nat B: lemons 1.20\n",
        ),
    ],
)
def test_example(
    domain: Domain, example: str, destination: tuple[str, str, str], output: str
) -> None:
    domain.create(*destination)
    script = Path(__file__).parents[3] / "examples" / "python" / f"{example}.py"
    environment = domain.environment | {"NAMING_URL": domain.naming}
    printed = subprocess.check_output(
        [sys.executable, script], env=environment, text=True, timeout=DEADLINE
    )
    assert printed == output
