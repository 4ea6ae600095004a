"""Starts servers on one core, and reads what they cost."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
os.environ["PATH"] += ":/usr/sbin"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def pinned(core: int, command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    children: list[str] = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            children += (task / "children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


@dataclass
class Server:
    """Everything that must run for one contender to answer on `port`."""

    port: int
    pids: list[int]
    admin: int = 0

    def members(self) -> list[Path]:
        return [Path(f"/proc/{member}") for pid in self.pids for member in family(pid)]

    def cpu_seconds(self) -> float:
        """User and kernel time, of threads that have ended too."""
        stats = ((member / "stat").read_text().rsplit(")")[-1].split() for member in self.members())
        return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")

    def memory_bytes(self) -> int:
        """Resident memory, with shared pages counted once."""
        texts = ((member / "smaps_rollup").read_text() for member in self.members())
        return sum(int(text.split("\nPss:")[1].split()[0]) * 1024 for text in texts)


@contextmanager
def running(
    command: list[str], port: int, folder: Path, core: int = SERVER_CORE
) -> Iterator[Server]:
    log = folder / f"{port}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            pinned(core, command), cwd=folder, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 120
        while port and not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield Server(port, [process.pid])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
