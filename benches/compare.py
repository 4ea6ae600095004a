"""Measures bloomgate beside its peers, in turns, and prints a table."""

import argparse
import http.client
import shutil
import signal
import ssl
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path

from chart import draw_chart
from contenders import PROXY, SQLITE, Arena
from keys import create_database, draw
from load import Load, measure
from processes import LOAD_CORE, Server, free_port

API = [sys.executable, str(Path(__file__).with_name("api.py"))]
# The target stands in the middle, where LuaJIT samples a string to hash it.
BROWSER = (
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n"
    "Referer: https://benchTARGET\r\nAccept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-GB,en;q=0.9\r\n"
    'Sec-CH-UA: "Chromium";v="140"\r\nSec-CH-UA-Mobile: ?0\r\nSec-CH-UA-Platform: "Linux"\r\nSec-Fetch-Dest: document\r\n'
    "Sec-Fetch-Mode: navigate\r\nSec-Fetch-Site: same-origin\r\nUpgrade-Insecure-Requests: 1\r\nConnection: keep-alive\r\n"
)
WITH_99M_MORE = (
    "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99)"
    " SELECT name FROM users UNION ALL SELECT i || name FROM n, users"
)
Contest = tuple[Load, dict[str, Server]]


@cache
def stored(shape: str) -> list[str]:
    return draw(shape, 100_000 if shape == "paths" else 1_000_000, missing=False)


def prepare(arena: Arena, shape: str, asked: list[str], headers: str = "") -> Path:
    create_database(
        arena.folder / "app.db", stored(shape), "INTEGER" if shape == "integers" else "TEXT"
    )
    arena.start_origin(headers)
    return Path(arena.write("targets", "".join(f"/users/{key}\n" for key in asked)))


def misses(arena: Arena, shape: str = "words") -> Path:
    return prepare(arena, shape, draw(shape, 300_000, missing=True))


def absent(arena: Arena) -> Contest:
    load, keys = Load(misses(arena), 1), stored("words")
    database, source = arena.postgres(keys)
    on_postgres = arena.bloomgate(source)
    on_postgres.pids += database.pids
    return load, {
        "floor": arena.floor(),
        "bloomgate": arena.bloomgate(),
        "bloomgate, 200 routes": arena.bloomgate(routes=200),
        "bloomgate, 100M keys": arena.bloomgate(
            f'sqlite: app.db, query: "{WITH_99M_MORE}"', "freshness: live, capacity: 125000000"
        ),
        "bloomgate + PostgreSQL": on_postgres,
        "nginx map": arena.nginx_map(keys),
        "HAProxy": arena.haproxy(keys),
        "nginx + Lua + Redis": arena.nginx_lua_redis(keys),
    }


def against_map(
    arena: Arena, shape: str = "words", headers: str = "", depth: int = 1, http2: bool = False
) -> Contest:
    load = Load(misses(arena, shape), 1, headers, depth, http2)
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout key.pem -out cert.pem"
    subprocess.run(
        ["openssl", *certificate.split()], cwd=arena.folder, check=True, capture_output=True
    )
    route = (
        "path: '/users/{*key}', key_pattern: '[0-9a-z/]+'"
        if shape == "paths"
        else "path: '/users/{key}'"
    )
    return load, {
        "bloomgate": arena.bloomgate(route=route, tls=http2),
        "nginx map": arena.nginx_map(stored(shape), http2),
    }


def busy(arena: Arena) -> Contest:
    load, servers = Load(misses(arena), 1), {"bloomgate, idle database": arena.bloomgate()}
    for name in ["change log", "WAL"]:
        file = name.replace(" ", "_")
        shutil.copy(arena.folder / "app.db", arena.folder / file)
        servers[f"bloomgate, {name}"] = arena.bloomgate(
            SQLITE.replace("app.db", file),
            "freshness: live, match: exact",
            changelog=name != "WAL",
        )
        arena.start([*API, file], 0, LOAD_CORE)
    return load, servers


def cache_hit(arena: Arena) -> Contest:
    targets = prepare(
        arena, "words", stored("words")[:1000], "add_header Cache-Control max-age=600;"
    )
    return Load(targets, 0), {
        "bloomgate": arena.bloomgate(),
        "nginx proxy_cache": arena.nginx_cache(),
        "Varnish": arena.varnish(),
    }


def forward(arena: Arena) -> Contest:
    targets = prepare(arena, "words", stored("words")[:300_000])
    return Load(targets, 0), {
        "bloomgate": arena.bloomgate(),
        "nginx": arena.nginx(PROXY),
        "HAProxy": arena.haproxy([]),
    }


def mixed(arena: Arena) -> Contest:
    asked = draw("words", 600_000, missing=True)
    asked[::10] = stored("words")[:100] * 600
    targets = prepare(arena, "words", asked)
    arena.origin = free_port()
    arena.start([*API, "app.db", str(arena.origin)], arena.origin, LOAD_CORE)
    return Load(targets, 0.9), {
        "bloomgate": arena.bloomgate(),
        "nginx proxy_cache": arena.nginx_cache(),
        "Varnish": arena.varnish(),
    }


SCENARIOS: dict[str, Callable[[Arena], Contest]] = {
    "absent": absent,
    "uuids-browser": partial(against_map, shape="uuids", headers=BROWSER),
    "integers": partial(against_map, shape="integers"),
    "long-paths": partial(against_map, shape="paths"),
    "pipelined": partial(against_map, depth=16),
    "http2-tls": partial(against_map, http2=True),
    "new-connections": partial(against_map, headers="Connection: close\r\n"),
    "200-commits": busy,
    "cache-hit": cache_hit,
    "forward": forward,
    "mixed": mixed,
}


def fetch(port: int, target: str, tls: bool = False) -> tuple[int, bytes]:
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    client = (
        http.client.HTTPSConnection("127.0.0.1", port, context=context)
        if tls
        else http.client.HTTPConnection("127.0.0.1", port)
    )
    with closing(client):
        client.request("GET", target)
        response = client.getresponse()
        return response.status, response.read()


def run(scenario: str, rounds: int, seconds: int) -> dict[str, float]:
    """Prints the scenario's rows, and returns each server's CPU per request."""
    with ExitStack() as stack:
        arena = Arena(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        load, servers = SCENARIOS[scenario](arena)
        shape = {"uuids-browser": "uuids", "integers": "integers", "long-paths": "paths"}.get(
            scenario, "words"
        )
        for name, server in servers.items():
            if (
                name != "floor"
                and fetch(server.port, f"/users/{stored(shape)[0]}", load.http2)[0] != 200
            ):
                raise RuntimeError(f"{name} does not find a stored key")
            measure(server, load, 1)

        def lookups() -> int:
            return int(fetch(arena.origin, "/count")[1]) if scenario == "mixed" else 0

        turns = [
            {
                name: (lookups(), measure(server, load, seconds), lookups())
                for name, server in servers.items()
            }
            for _ in range(rounds)
        ]
        costs = {}
        for name, server in servers.items():
            samples = [turn[name][1] for turn in turns]
            cpu = [sample.cpu_us for sample in samples]
            rate, costs[name], p50, p99 = (
                statistics.median(getattr(sample, field) for sample in samples)
                for field in ["per_second", "cpu_us", "p50_us", "p99_us"]
            )
            forwarded = sum(turn[name][2] - turn[name][0] for turn in turns) / sum(
                sample.requests for sample in samples
            )
            label = f"{name} ({forwarded:.2%} upstream)" if forwarded else name
            print(
                f"| {scenario} | {label} | {rate:,.0f} | {costs[name]:.2f} ({min(cpu):.2f}-{max(cpu):.2f}) | {p50 / 1000:.2f} | {f'{p99 / 1000:.2f}' if load.depth == 1 else '-'} | {server.memory_bytes() / 1e6:.0f} |",
                flush=True,
            )
        return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)} (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(
        "| Work | Server | Requests a second | CPU a request, µs (range) | p50, ms | p99, ms | Memory, MB |\n|---|---|--:|--:|--:|--:|--:|"
    )
    costs = {
        scenario: run(scenario, options.rounds, options.seconds)
        for scenario in options.scenarios or SCENARIOS
    }
    if options.chart:
        options.chart.write_text(
            draw_chart(
                {name: costs[name] for name in ["absent", "cache-hit", "forward"] if name in costs}
            )
        )


if __name__ == "__main__":
    main()
