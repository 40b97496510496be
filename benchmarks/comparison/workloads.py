"""The workloads, and the figures that each gives."""

import json
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from .brokers import SUBSCRIBERS, Broker, Waypost
from .system import REPOSITORY, need, run

JMS = REPOSITORY / "benchmarks" / "jms"


@dataclass
class Figure:
    """One cell of the table, with what the broker used to achieve it."""

    value: float
    cpu_seconds: float | None = None
    peak_megabytes: float | None = None
    messages: int | None = None


Figures = Iterable[tuple[str, Figure]]


@dataclass
class Bench:
    """Measures one running broker."""

    broker: Broker
    seconds: float
    repeats: int
    # A scale workload's size, as a share of the full one.
    share: float = 1

    def load(self, *arguments: object, url: str = "", limit: float | None = None) -> dict[str, Any]:
        jmadmin = [self.broker.programs / "jmadmin", "--json", "bench", "--patience", "30"]
        return dict(json.loads(run([*jmadmin, "--url", url or self.broker.url, *arguments], limit)))

    def measure(self, work: Callable[[], dict[str, Any]], field: str = "rate") -> Figure:
        daemon = self.broker.daemon
        daemon.forget_peak()
        before = daemon.cpu_seconds()
        report = work()
        value = report["receiveMs"]["p99"] if field == "p99" else report[field]
        used = daemon.cpu_seconds() - before
        return Figure(value, used, daemon.peak_megabytes(), report["messages"])

    def timed(self, *arguments: object, field: str = "rate", url: str = "") -> Figure:
        work = partial(self.load, *arguments, "--duration", f"{self.seconds:f}", url=url)
        return self.measure(work, field)

    def on_queue(self, name: str, *arguments: object, field: str = "rate") -> Figure:
        return self.timed(self.broker.queue(name), *arguments, field=field)

    def sized(self, full: int) -> int:
        return max(1, round(full * self.share))


def warm_up(bench: Bench, seconds: float) -> None:
    """Every path that will be measured gets its turn, so that none of them is compiled late."""
    queue = bench.broker.queue("warm")
    turns: list[tuple[float, list[object]]] = [
        (0.1, [queue, "--senders", 50, "--unsettled", 1]),
        (0.1, [*bench.broker.topic(), "--subscribers", SUBSCRIBERS]),
        (0.05, [queue, "--size", "64KiB", "--unsettled", 100]),
        (0.75, [queue]),
    ]
    for share, arguments in turns:
        bench.load(*arguments, "--duration", f"{seconds * share:f}")


def pipelined(bench: Bench) -> Figures:
    figure = bench.on_queue("pipelined")
    yield "pipelined", figure
    yield "cpu", Figure(1e6 * (figure.cpu_seconds or 0) / (figure.messages or 1))


def waiting(bench: Bench) -> Figures:
    yield "waiting", bench.on_queue("waiting", "--unsettled", 1)


def fifty(bench: Bench) -> Figures:
    yield "fifty", bench.on_queue("fifty", "--senders", 50, "--unsettled", 1)


def latency(bench: Bench) -> Figures:
    yield "latency", bench.on_queue("latency", "--rate", 5000, field="p99")


def topic(bench: Bench) -> Figures:
    yield "topic", bench.timed(*bench.broker.topic(), "--subscribers", SUBSCRIBERS)


def large(bench: Bench) -> Figures:
    yield "large", bench.on_queue("large", "--size", "64KiB", "--unsettled", 100)


@cache
def jms_class_path() -> str:
    run([need("mvn", "Maven"), "--batch-mode", "--quiet", "--file", JMS, "package"])
    return f"{JMS / 'target/classes'}:{JMS / 'target/lib'}/*"


def jms(bench: Bench) -> Figures:
    java = [need("java", "JDK 17 or later"), "-cp", jms_class_path(), "io.waypost.benchmarks.Rate"]
    # As long again to warm the client up, which is a Java program too.
    seconds = bench.seconds * bench.repeats
    command = [*java, bench.broker.url, bench.broker.queue("jms"), seconds, seconds]
    yield "jms", bench.measure(lambda: dict(json.loads(run(command, 2 * seconds + 90))))


def gateway(bench: Bench) -> Figures:
    if isinstance(bench.broker, Waypost):
        bench.load("pipelined", "--messages", 1)
        daemon, url = bench.broker.start_another("gateway")
        figure = bench.timed("pipelined", url=url)
        daemon.kill()
        yield "gateway", figure


def cluster(bench: Bench) -> Figures:
    """Nine runs on end, at each member in turn, so at the queue's owner and at the others."""
    if not isinstance(bench.broker, Waypost):
        return
    with bench.broker.cluster(3) as urls:
        seconds = f"{bench.seconds * 10 / 3:f}"
        runs = [bench.load("clustered", "--duration", seconds, url=url) for url in urls * 3]
    messages, elapsed = (sum(each[field] for each in runs) for field in ("messages", "seconds"))
    yield "cluster", Figure(messages / elapsed)
    yield "cluster-slowest", Figure(min(each["rate"] for each in runs))


def connections(bench: Bench) -> Figures:
    before = bench.broker.daemon.resident_megabytes()
    arguments = [bench.broker.queue("idle"), "--idle-consumers", bench.sized(10_000)]
    work = partial(bench.load, *arguments, "--duration", 1, limit=45)
    figure = bench.measure(work, "connectSeconds")
    yield "connections", replace(figure, value=(figure.peak_megabytes or 0) - before)
    yield "connections-time", Figure(figure.value)


def backlog(bench: Bench) -> Figures:
    arguments = [bench.broker.queue("backlog"), "--messages", bench.sized(10_000_000)]
    fill = bench.measure(partial(bench.load, *arguments, "--send-only"))
    yield "backlog-fill", fill
    bench.broker.daemon.kill()
    yield "backlog-restart", Figure(1000 * bench.broker.start())
    restart_peak = bench.broker.daemon.peak_megabytes()
    drain = bench.measure(partial(bench.load, *arguments, "--receive-only"))
    yield "backlog-drain", drain
    yield "backlog", Figure(max(fill.peak_megabytes or 0, restart_peak, drain.peak_megabytes or 0))


def queues(bench: Bench) -> Figures:
    if not isinstance(bench.broker, Waypost):
        return
    count = bench.sized(100_000)
    work = partial(bench.load, "q{n}", "--send-only", "--queues", count, "--messages", count)
    create = bench.measure(work, "seconds")
    yield "queues-time", create
    # Short turns against an empty broker, as a machine's own speed can drift by over a fifth.
    _, empty = bench.broker.start_another("empty")
    turn = partial(bench.load, "--duration", f"{bench.seconds / 3:f}")
    shares, peak = [], create.peak_megabytes or 0
    for _ in range(5 * bench.repeats):
        among = bench.measure(partial(turn, "among"))
        shares.append(100 * among.value / turn("alone", url=empty)["rate"])
        peak = max(peak, among.peak_megabytes or 0)
    yield "queues", Figure(peak)
    yield "queues-rate", Figure(statistics.median(shares))


def idle(bench: Bench, start_seconds: float) -> Figures:
    yield "start", Figure(1000 * start_seconds)
    time.sleep(min(bench.seconds, 2))
    yield "idle", Figure(bench.broker.daemon.resident_megabytes())


Workload = Callable[[Bench], Figures]
# These share one warmed broker.
SPEED: list[Workload] = [pipelined, waiting, fifty, latency, topic, large, jms, gateway, cluster]
# Of those, these are long enough to run once.
LONG: list[Workload] = [jms, cluster]
# Each of these gets a fresh broker, at a tenth of its size and then whole.
SCALE: list[Workload] = [connections, backlog, queues]
