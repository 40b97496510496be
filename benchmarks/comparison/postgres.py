"""A PostgreSQL with default settings, on loopback."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

from .system import Daemon, Failure, free_port, run


def _programs() -> Path:
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not found:
        raise Failure("initdb is missing; install PostgreSQL, or leave `cluster` out with --rows")
    return Path(found).resolve().parent


@contextlib.contextmanager
def postgres(folder: Path) -> Iterator[str]:
    """Gives its URL."""
    programs, data, port = _programs(), folder / "postgres", free_port()
    data.mkdir(mode=0o700)
    as_user = []
    # PostgreSQL refuses to run as root.
    if os.geteuid() == 0:
        folder.chmod(0o711)
        shutil.chown(data, "nobody")
        as_user = ["setpriv", "--reuid", "nobody"]
    run([*as_user, programs / "initdb", "-D", data, "-U", "bench", "-A", "trust"])
    where = ["-h", "127.0.0.1", "-p", port, "-k", ""]
    log = folder / "postgres.log"
    daemon = Daemon([*as_user, programs / "postgres", "-D", data, *where], log, {"LC_ALL": "C"})
    try:
        daemon.wait_until(lambda: "ready to accept" in log.read_text(errors="replace"))
        yield f"postgres://bench@127.0.0.1:{port}/postgres"
    finally:
        # Unlike a kill, this frees its shared memory.
        daemon.process.send_signal(signal.SIGQUIT)
        daemon.process.wait()
