"""Times scans, commands and the admin listener at each of several numbers of keys."""

import argparse
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

from contenders import BLOOMGATE, RELEASE, Arena, status
from keys import draw
from load import Load, measure
from processes import LOAD_CORE, SERVER_CORE, Server, free_port, pinned


def timed(script: str, folder: Path) -> float:
    started = time.monotonic()
    subprocess.run(
        pinned(SERVER_CORE, ["sh", "-ec", script]), cwd=folder, check=True, capture_output=True
    )
    return time.monotonic() - started


def call(gate: Server, target: str) -> float:
    started = time.monotonic()
    with urllib.request.urlopen(f"http://127.0.0.1:{gate.admin}{target}") as response:
        response.read()
    return time.monotonic() - started


def peak_bytes(gate: Server) -> int:
    return int((gate.members()[0] / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def from_sqlite(arena: Arena, keys: int) -> dict[str, str]:
    with closing(sqlite3.connect(arena.folder / "app.db")) as database:
        database.executescript(f"""
            PRAGMA journal_mode = off; CREATE TABLE users (name TEXT PRIMARY KEY) WITHOUT ROWID;
            WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {keys})
            INSERT INTO users SELECT 'user' || (1000000000 + i) || 'a' FROM n; PRAGMA journal_mode = wal""")
    scan = pinned(SERVER_CORE, [str(RELEASE / "examples/filters"), str(arena.folder / "app.db")])
    bare = min(float(subprocess.check_output(scan)) for _ in range(2))
    gate = arena.bloomgate(settings="freshness: live, rebuild_every: 10ms")
    while (state := status(gate))["scans"] < 2:
        time.sleep(0.05)
    took = state["last_scan_seconds"]
    return {
        "Bare scan of SQLite": f"{bare:.2f} s",
        "Rebuild from SQLite": f"{took:.2f} s ({took / bare:.2f}x)",
        "Peak memory over rebuilds": f"{peak_bytes(gate) / 1e6:.0f} MB",
        "`/metrics`; `/status`": "; ".join(
            f"{min(call(gate, path) for _ in range(5)) * 1000:.1f}"
            for path in ["/metrics", "/status"]
        )
        + " ms",
    }


def latency_during_rebuild(arena: Arena, keys: int) -> dict[str, str]:
    rate = 50_000  # about half of what one core serves
    load = Load(
        Path(
            arena.write(
                "targets",
                "".join(f"/users/{key}\n" for key in draw("words", 100_000, missing=True)),
            )
        ),
        1,
        rate=rate,
    )
    samples = []
    for rebuild_every in ["1h", "10ms"]:
        with ExitStack() as arena.stack:
            gate = arena.bloomgate(settings=f"freshness: live, rebuild_every: {rebuild_every}")
            samples.append(sorted(measure(gate, load, 1).p99_us for _ in range(5))[2] / 1000)
    return {f"p99 at {rate:,} a second; while rebuilding": f"{samples[0]:.2f}; {samples[1]:.2f} ms"}


def from_list(arena: Arena, keys: int) -> dict[str, str]:
    timed(f"seq 1000000001 {1000000000 + keys} | tr 0-9 a-j > keys", arena.folder)
    started = time.monotonic()
    gate = arena.bloomgate("file: keys")
    loaded, size = time.monotonic() - started, status(gate)["filter"]["size_bytes"]
    rows = {
        "First load of a list; peak memory; filter": f"{loaded:.2f} s; {peak_bytes(gate) / 1e6:.0f}; {size / 1e6:.0f} MB"
    }
    for name, script in [
        ("`build`", "build keys -o filter"),
        ("`query`", "query filter < keys > /dev/null"),
    ]:
        rows[name] = (
            f"{keys / timed(f'{BLOOMGATE} {script}', arena.folder) / 1e6:.1f}M keys a second"
        )
    return rows


def from_other_sources(arena: Arena, keys: int) -> dict[str, str]:
    """Needs the list and the filter that `from_list` left."""
    port = free_port()
    arena.start(
        [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(port)], port, LOAD_CORE
    )
    timed(
        'gzip -1 -k keys; sed \'s/.*/7,&,x/\' keys > keys.csv; sed \'s/.*/{"id":7,"key":"&"}/\' keys > keys.jsonl',
        arena.folder,
    )
    sources = {
        "gzip": "file: keys.gz",
        "CSV": "file: keys.csv, column: 2",
        "JSON Lines": "file: keys.jsonl, column: key",
        "a URL": f"url: 'http://127.0.0.1:{port}/keys'",
        "a command": "command: [cat, keys]",
        "PostgreSQL": arena.postgres((arena.folder / "keys").read_text().split())[1],
        "MariaDB": arena.mariadb(arena.folder / "keys"),
    }
    rows = {}
    for name, source in sources.items():
        gate = arena.bloomgate(
            source,
            f"freshness: {'live' if name in ['PostgreSQL', 'MariaDB'] else 'snapshot'}, capacity: {keys}",
        )
        rows[f"Scan of {name}"] = f"{status(gate)['last_scan_seconds']:.2f} s"
    script = f"""
        import {{ parse }} from "{RELEASE.parent.parent}/web/bloomgate.js";
        import {{ readFileSync }} from "node:fs";
        const started = performance.now(), filter = parse(readFileSync("filter")), parsed = performance.now();
        for (let n = 0; n < 1e5; n++) filter.check("name" + n);
        console.log(`${{(parsed - started).toFixed(0)}} ms; ${{((performance.now() - parsed) / 100).toFixed(1)}} µs`);"""
    timings = subprocess.check_output(
        ["node", arena.write("time.mjs", script)], cwd=arena.folder, text=True
    )
    return rows | {"Browser module: parse; one check": timings.strip()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10**6, 10**7, 10**8])
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    columns: list[dict[str, str]] = []
    for keys in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            steps = [from_sqlite, from_list]
            steps += [from_other_sources] if keys in options.sizes[:2] else []
            steps += [latency_during_rebuild] if keys == options.sizes[0] else []
            columns.append({})
            for step in steps:
                with ExitStack() as stack:
                    arena = Arena(stack, Path(folder))
                    arena.start_origin()
                    columns[-1] |= step(arena, keys)
    print(
        "| Keys | "
        + " | ".join(f"{keys:,}" for keys in options.sizes)
        + " |\n|---|"
        + "--:|" * len(columns)
    )
    for row in columns[0]:
        print(f"| {row} | " + " | ".join(column.get(row, "") for column in columns) + " |")
    print(
        "\n| Filter | Keys | Bits a key | False positives | Insert, ns | Miss, ns |\n|---|--:|--:|--:|--:|--:|",
        flush=True,
    )
    for keys in options.sizes[:2]:
        subprocess.run(
            pinned(SERVER_CORE, [str(RELEASE / "examples/filters"), str(keys)]), check=True
        )


if __name__ == "__main__":
    main()
