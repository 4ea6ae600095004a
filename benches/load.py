"""Sends load to a server, and checks that each answer had the right status."""

import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from processes import LOAD_CORE, Server, pinned

SCRIPT = r"""
local requests, n = {}, 0
init = function(arguments)
  local targets, headers = assert(io.open(arguments[1])), arguments[2]
  for target in targets:lines() do
    local batch = ""
    for i = 1, arguments[3] do
      batch = batch .. "GET " .. (i == 1 and target or targets:read() or target) .. " HTTP/1.1\r\nHost: bench\r\n" .. headers:gsub("TARGET", target) .. "\r\n"
    end
    requests[#requests + 1] = batch
  end
  n = os.time() * 7919 % #requests
end
request = function()
  n = n % #requests + 1
  return requests[n]
end
done = function(summary, latency)
  local errors = summary.errors
  print("result", summary.requests, summary.duration, errors.status, errors.connect + errors.read + errors.write,
    latency:percentile(50), latency:percentile(99))
end
"""


@dataclass
class Load:
    targets: Path
    missing_share: float
    headers: str = ""
    depth: int = 1
    http2: bool = False
    rate: int = 0  # requests a second, if not as many as possible


@dataclass
class Sample:
    requests: int
    per_second: float
    cpu_us: float
    p50_us: float
    p99_us: float


def measure(server: Server, load: Load, seconds: int) -> Sample:
    before = server.cpu_seconds()
    requests, missing, elapsed, p50, p99 = (h2load if load.http2 or load.rate else wrk)(
        server, load, seconds
    )
    if abs(missing / requests - load.missing_share) > (0.03 if 0 < load.missing_share < 1 else 0):
        raise RuntimeError(f"{missing} of {requests} requests to port {server.port} were denied")
    return Sample(
        requests, requests / elapsed, (server.cpu_seconds() - before) * 1e6 / requests, p50, p99
    )


def wrk(server: Server, load: Load, seconds: int) -> tuple[int, int, float, float, float]:
    (script := load.targets.with_suffix(".lua")).write_text(SCRIPT)
    command = [
        "wrk",
        "-t1",
        "-c64",
        f"-d{seconds}",
        "-s",
        str(script),
        f"http://127.0.0.1:{server.port}",
        str(load.targets),
        load.headers,
        str(load.depth),
    ]
    report = subprocess.check_output(pinned(LOAD_CORE, command), text=True, timeout=seconds + 15)
    requests, microseconds, missing, failures, p50, p99 = map(
        int, report.split("result")[1].split()
    )
    if failures:
        raise RuntimeError(report)
    return requests, missing, microseconds / 1e6, p50, p99


def h2load(server: Server, load: Load, seconds: int) -> tuple[int, int, float, float, float]:
    log = load.targets.with_suffix(f".{time.monotonic_ns()}")
    protocol = (
        ["-m16", f"-Bhttps://127.0.0.1:{server.port}"]
        if load.http2
        else ["--h1", f"--rps={load.rate / 64}", f"-Bhttp://127.0.0.1:{server.port}"]
    )
    command = [
        "h2load",
        "-c64",
        f"-D{seconds}",
        "-H:authority: bench",
        f"-i{load.targets}",
        f"--log-file={log}",
        *protocol,
    ]
    subprocess.run(
        pinned(LOAD_CORE, command), check=True, capture_output=True, timeout=seconds + 15
    )
    rows = re.findall(r"\t(\d{3})\t(\d+)", log.read_text())
    latencies = sorted(int(latency) for _, latency in rows)
    log.unlink()
    return (
        len(rows),
        sum(status == "404" for status, _ in rows),
        seconds,
        latencies[len(rows) // 2],
        latencies[len(rows) * 99 // 100],
    )
