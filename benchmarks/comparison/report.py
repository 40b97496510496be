"""The tables and the chart."""

from dataclasses import dataclass, field
from html import escape

from .workloads import Figure

OURS = "Waypost"
TENTH = "/10"


@dataclass
class Results:
    # The share of their named sizes at which the scale rows ran.
    size: float
    disk: dict[str, float] = field(default_factory=dict)
    # By row, then by broker.
    figures: dict[str, dict[str, Figure]] = field(default_factory=dict)
    # By workload and broker.
    failures: dict[str, str] = field(default_factory=dict)

    def brokers(self) -> list[str]:
        names = {name for row in self.figures.values() for name in row}
        return sorted(names, key=lambda name: (name != OURS, name))


@dataclass
class Row:
    key: str
    title: str
    unit: str
    # Waypost's target: so many times better than the best peer, or else this value.
    factor: float | None = None
    bound: float | None = None
    # The row whose best peer the factor applies to, if not this one.
    against: str | None = None

    @property
    def more_is_better(self) -> bool:
        return self.unit in ("messages/s", "%")

    def advantage(self, ours: float, theirs: float) -> float:
        better, worse = (ours, theirs) if self.more_is_better else (theirs, ours)
        return better / worse if worse > 0 else float("inf")


ROWS = [
    Row("pipelined", "One sender, 1,000 unsettled", "messages/s", 5),
    Row("cpu", "Broker CPU per message in that run", "µs", 5),
    Row("waiting", "One sender that waits for each", "messages/s", 2),
    Row("fifty", "50 such senders", "messages/s", 3),
    Row("latency", "p99 from send to receive, at 5,000/s", "ms", 3),
    Row("topic", "Topic with 10 durable subscribers", "messages/s", 5),
    Row("large", "64 KiB bodies, 100 unsettled", "messages/s", 1),
    Row("jms", "Qpid JMS with its defaults", "messages/s", 1.5),
    Row("gateway", "The first row, through a gateway", "messages/s"),
    Row("cluster", "The first row, on a cluster for 90 s", "messages/s", 1, against="pipelined"),
    Row("cluster-slowest", "Its slowest 10 s", "messages/s", 1, against="pipelined"),
    Row("start", "Start until ready", "ms", 50),
    Row("idle", "Idle broker, resident", "MB", bound=15),
    Row("connections", "10,000 idle consumers: memory added", "MB", bound=120),
    Row("connections-time", "10,000 idle consumers: time to connect", "s"),
    Row("backlog", "Backlog of 10 million: peak memory", "MB", bound=256),
    Row("backlog-fill", "Backlog of 10 million: fill", "messages/s"),
    Row("backlog-restart", "Backlog of 10 million: ready after kill -9", "ms", 10, against="start"),
    Row("backlog-drain", "Backlog of 10 million: drain", "messages/s"),
    Row("queues", "100,000 queues: peak memory", "MB", bound=256),
    Row("queues-time", "100,000 queues: time to create", "s"),
    Row("queues-rate", "100,000 queues: a busy one's share of its rate", "%", bound=80),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _verdict(row: Row, results: Results) -> list[str]:
    """How Waypost compares with the best peer, its target, and whether it meets that."""
    ours = results.figures[row.key].get(OURS)
    if not ours:
        return ["", "", ""]
    rivals = results.figures.get(row.against or row.key, {})
    leads = [row.advantage(ours.value, peer.value) for name, peer in rivals.items() if name != OURS]
    lead = f"{min(leads):.1f}x" if leads else ""
    bound, direct = row.bound, results.figures.get("pipelined", {}).get(OURS)
    if row.key == "gateway" and direct:
        bound = direct.value / 2
    if bound is not None:
        return [lead, number(bound), "yes" if row.advantage(ours.value, bound) >= 1 else "no"]
    if row.factor and leads:
        return [lead, f"{row.factor:g}x", "yes" if min(leads) >= row.factor else "no"]
    return [lead, "", ""]


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0]] + ["-" * (width - 1) + ":" for width in widths[1:]]
    lines = []
    for title, *cells in [rows[0], rule, *rows[1:]]:
        padded = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        lines.append("| " + " | ".join([title.ljust(widths[0]), *padded]) + " |")
    return "\n".join(lines)


def _usage(figure: Figure | None) -> str:
    if not figure or figure.cpu_seconds is None or figure.peak_megabytes is None:
        return ""
    each = f", {number(1e6 * figure.cpu_seconds / figure.messages)} µs" if figure.messages else ""
    return f"{figure.cpu_seconds:.1f} s{each}, {figure.peak_megabytes:,.0f} MB"


def tables(results: Results) -> str:
    brokers = results.brokers()
    main = [["Workload", "Unit", *brokers, "Lead", "Target", "Met"]]
    usage = [["Broker's CPU time, the same per message, peak memory", *brokers]]
    for row in ROWS:
        for key, title in [(row.key, row.title), (row.key + TENTH, f"{row.title}, at a tenth")]:
            if key not in results.figures:
                continue
            figures = [results.figures[key].get(broker) for broker in brokers]
            values = [number(figure.value) if figure else "" for figure in figures]
            verdict = _verdict(row, results) if key == row.key else ["", "", ""]
            main.append([title, row.unit, *values, *verdict])
            if any(map(_usage, figures)):
                usage.append([title, *map(_usage, figures)])
    disk = results.disk
    parts = [
        _markdown(main),
        _markdown(usage),
        f"The disk syncs 4 KiB in {disk['sync_p50_ms']:.2f} ms (p99 {disk['sync_p99_ms']:.2f} ms). "
        f"An append-only file, synced every 1,000 messages, takes {disk['append_rate']:,.0f} "
        "a second.",
    ]
    if results.size != 1:
        parts.append(f"A trial: the scale rows ran at {results.size:g} of the sizes named.")
    parts += [f"Failed: {what}: {why}" for what, why in results.failures.items()]
    return "\n\n".join(parts) + "\n"


def chart(results: Results) -> str:
    """A group of bars for each row that has a peer, each group to its own scale."""
    shapes, top = [], 12
    for row in ROWS:
        figures = results.figures.get(row.key, {})
        if len(figures) < 2:
            continue
        hint = f"{row.unit}, {'more' if row.more_is_better else 'less'} is better"
        shapes.append(
            f'<text x="12" y="{top + 14}"><tspan font-weight="bold">{escape(row.title)}</tspan>'
            f'<tspan dx="8" fill="#555">{escape(hint)}</tspan></text>'
        )
        top += 22
        longest = max(figure.value for figure in figures.values()) or 1
        for broker in filter(figures.__contains__, results.brokers()):
            value = figures[broker].value
            width = max(1, 520 * value / longest)
            colour = "#1f6feb" if broker == OURS else "#9aa4b2"
            shapes.append(
                f'<text x="12" y="{top + 12}">{escape(broker)}</text>'
                f'<rect x="90" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>'
                f'<text x="{96 + width:.1f}" y="{top + 12}">{number(value)}</text>'
            )
            top += 18
        top += 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{top}" role="img" '
            'font-family="sans-serif" font-size="13" fill="#111">',
            "<title>Waypost and its peers on the same workloads</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
