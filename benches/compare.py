"""Measures bloomgate beside nginx on distinct absent keys."""

import argparse
import random
import re
import sqlite3
import statistics
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from processes import LOAD_CORE, Server, free_port, pinned, running

BLOOMGATE = Path(__file__).parent.parent / "target/release/bloomgate"
KEYS = 1_000_000
MISSES = r"""
local requests, n = {}, 0
init = function()
  math.randomseed(os.time())
  for i = 1, 500000 do
    requests[i] = string.format("GET /users/miss%011.0f HTTP/1.1\r\nHost: bench\r\n\r\n", math.random(1e11) - 1)
  end
end
request = function()
  n = n % #requests + 1
  return requests[n]
end
"""


def nginx(folder: Path, port: int, http: str, location: str) -> list[str]:
    config = folder / f"{port}.conf"
    config.write_text(f"""
        daemon off; master_process off; pid {port}.pid; events {{}}
        http {{
            access_log off; keepalive_requests 1000000000; {http}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}""")
    return ["nginx", "-p", str(folder), "-e", "stderr", "-c", str(config)]


def measure(server: Server, script: Path, seconds: int) -> float:
    """Microseconds of the server's CPU per request."""
    before = server.cpu_seconds()
    wrk = [
        "wrk",
        "-t1",
        "-c64",
        f"-d{seconds}",
        "-s",
        str(script),
        f"http://127.0.0.1:{server.port}",
    ]
    report = subprocess.check_output(pinned(LOAD_CORE, wrk), text=True)
    [requests] = re.findall(r"(\d+) requests in", report)
    if f"Non-2xx or 3xx responses: {requests}\n" not in report or "Socket errors" in report:
        raise RuntimeError(f"not every request was denied:\n{report}")
    return (server.cpu_seconds() - before) * 1e6 / int(requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        keys = [f"user{number:011}" for number in random.Random(1).sample(range(10**11), KEYS)]
        with closing(sqlite3.connect(folder / "app.db")) as database, database:
            database.executescript(
                "PRAGMA journal_mode = wal; CREATE TABLE users (name TEXT UNIQUE)"
            )
            database.executemany("INSERT INTO users VALUES (?)", zip(keys))
        (folder / "keys.map").write_text("".join(f"/users/{key} 0;\n" for key in keys))
        (script := folder / "misses.lua").write_text(MISSES)

        origin, peer, gate, floor = free_port(), free_port(), free_port(), free_port()
        deny = "return 404 'not found';"
        lookup = "map_hash_max_size 4194304; map_hash_bucket_size 256; map $uri $absent { default 1; include keys.map; }"
        (folder / "bloomgate.yaml").write_text(f"""
            listen: 127.0.0.1:{gate}
            admin: 127.0.0.1:0
            upstream: http://127.0.0.1:{origin}
            sets:
              users: {{ source: {{ sqlite: app.db, table: users, column: name }}, freshness: live }}
            routes: [{{ name: user, path: '/users/{{key}}', set: users }}]""")
        stack.enter_context(running(nginx(folder, origin, "", deny), origin, folder, LOAD_CORE))
        commands = {
            "nginx map": (
                nginx(
                    folder,
                    peer,
                    lookup,
                    f"if ($absent) {{ {deny} }} proxy_pass http://127.0.0.1:{origin};",
                ),
                peer,
            ),
            "floor": ([str(BLOOMGATE.parent / "examples/floor"), f"127.0.0.1:{floor}"], floor),
            "bloomgate": ([str(BLOOMGATE), "serve"], gate),
        }
        servers = {
            name: stack.enter_context(running(*command, folder))
            for name, command in commands.items()
        }
        rounds = [
            {name: measure(server, script, options.seconds) for name, server in servers.items()}
            for _ in range(options.rounds + 1)
        ]
        for name, server in servers.items():
            costs = [costs[name] for costs in rounds[1:]]
            print(
                f"{name}: {statistics.median(costs):.2f} us of CPU a request ({min(costs):.2f}-{max(costs):.2f}), {server.memory_bytes() / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
