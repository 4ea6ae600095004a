"""Each server, configured as its expert would: one worker, no access log, kept connections."""

import getpass
import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from processes import LOAD_CORE, SERVER_CORE, Server, free_port, running

RELEASE = Path(__file__).parent.parent / "target/release"
BLOOMGATE = str(RELEASE / "bloomgate")
DENY = "return 404 'not found';"
PROXY = "proxy_http_version 1.1; proxy_set_header Connection ''; proxy_pass http://origin;"
SQLITE = "sqlite: app.db, table: users, column: name"
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())


def status(gate: Server) -> Any:
    with urllib.request.urlopen(f"http://127.0.0.1:{gate.admin}/status") as response:
        return json.load(response)["sets"][0]


class Arena:
    """A folder, a service, and the servers before it. All stop when `stack` closes."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.stack, self.folder, self.origin = stack, folder, 0
        folder.chmod(0o777)

    def start(self, command: list[str], port: int, core: int = SERVER_CORE) -> Server:
        return self.stack.enter_context(running(command, port, self.folder, core))

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def start_origin(self, headers: str = "") -> None:
        location = f"if ($uri ~ [q0]$) {{ {DENY} }} {headers} return 200 '{'x' * 200}';"
        self.origin = self.nginx(location, core=LOAD_CORE).port

    def nginx(
        self,
        location: str,
        http: str = "",
        tls: bool = False,
        main: str = "",
        core: int = SERVER_CORE,
    ) -> Server:
        port = free_port()
        secure = " ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem" if tls else ""
        config = f"""
            {main} daemon off; worker_processes 1; pid {port}.pid; events {{ worker_connections 4096; }}
            http {{
                access_log off; keepalive_requests 1000000000; {http}
                client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                upstream origin {{ server 127.0.0.1:{self.origin or 9}; keepalive 128; keepalive_requests 1000000000; }}
                server {{ listen 127.0.0.1:{port} deferred{secure}; location / {{ {location} }} }}
            }}"""
        return self.start(
            [
                "nginx",
                "-p",
                str(self.folder),
                "-e",
                "stderr",
                "-c",
                self.write(f"{port}.conf", config),
            ],
            port,
            core,
        )

    def nginx_map(self, keys: list[str], tls: bool = False) -> Server:
        self.write("keys.map", "".join(f"/users/{key} 0;\n" for key in set(keys)))
        sizes = (
            f"map_hash_max_size 4194304; map_hash_bucket_size {256 if len(keys[0]) < 20 else 2048};"
        )
        return self.nginx(
            f"if ($absent) {{ {DENY} }} {PROXY}",
            f"{sizes} map $uri $absent {{ default 1; include keys.map; }}",
            tls,
        )

    def nginx_cache(self) -> Server:
        zone = "proxy_cache_path cache keys_zone=pages:64m use_temp_path=off; open_file_cache max=10000;"
        return self.nginx(f"proxy_cache pages; proxy_cache_valid 404 10m; {PROXY}", zone)

    def nginx_lua_redis(self, keys: list[str]) -> Server:
        port = free_port()
        redis = self.start(
            [
                "redis-server",
                "--port",
                str(port),
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--unixsocket",
                "redis.sock",
                "--unixsocketperm",
                "777",
            ],
            port,
        )
        commands = "".join(f"SADD users {key}\r\n" for key in keys).encode()
        subprocess.run(
            ["redis-cli", "-p", str(port), "--pipe"],
            input=commands,
            check=True,
            capture_output=True,
        )
        modules = "".join(
            f"load_module /usr/lib/nginx/modules/{name}_module.so;"
            for name in ["ndk_http", "ngx_http_lua"]
        )
        script = f"""access_by_lua_block {{
            local redis = require("nginx.redis"):new()
            assert(redis:connect("unix:{self.folder}/redis.sock"))
            local found = redis:sismember("users", ngx.var.uri:sub(8))
            redis:set_keepalive(60000, 128)
            if found == 0 then
                ngx.status = 404; ngx.header.content_length = 9; ngx.print("not found"); return ngx.exit(404)
            end
        }}"""
        nginx = self.nginx(f"{script} {PROXY}", main=modules)
        return Server(nginx.port, nginx.pids + redis.pids)

    def haproxy(self, keys: list[str]) -> Server:
        port = free_port()
        self.write("keys.acl", "".join(f"/users/{key}\n" for key in keys))
        deny = "http-request return status 404 content-type text/plain string 'not found' unless { path -f keys.acl }"
        config = f"""
            global
              nbthread 1
              maxconn 4096
            defaults
              mode http
              timeout client 1m
              timeout server 1m
              timeout connect 1s
              http-reuse always
            listen gate
              bind 127.0.0.1:{port}
              {deny if keys else ""}
              server origin 127.0.0.1:{self.origin}\n"""
        return self.start(["haproxy", "-db", "-f", self.write(f"{port}.cfg", config)], port)

    def varnish(self) -> Server:
        port = free_port()
        options = f"-F -a 127.0.0.1:{port} -b 127.0.0.1:{self.origin} -s malloc,256m -p thread_pools=1 -j none"
        return self.start(["varnishd", "-n", str(self.folder / "varnish"), *options.split()], port)

    def floor(self) -> Server:
        port = free_port()
        return self.start([str(RELEASE / "examples/floor"), f"127.0.0.1:{port}"], port)

    def postgres(self, keys: list[str]) -> tuple[Server, str]:
        """The server, and the source that names it."""
        port = free_port()
        user = (
            ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
            if os.geteuid() == 0
            else []
        )
        create = [*user, str(PROGRAMS / "initdb"), "-D", "pg", "-U", "bench", "--no-sync"]
        subprocess.run(create, cwd=self.folder, check=True, capture_output=True)
        server = self.start(
            [
                *user,
                str(PROGRAMS / "postgres"),
                "-D",
                "pg",
                "-p",
                str(port),
                "-h",
                "127.0.0.1",
                "-k",
                "",
            ],
            port,
        )
        url = f"postgres://bench@127.0.0.1:{port}/postgres"
        time.sleep(1)
        load = "CREATE TABLE users (name text); COPY users FROM stdin"
        subprocess.run(
            [str(PROGRAMS / "psql"), url, "-qc", load], input="\n".join(keys).encode(), check=True
        )
        return server, f"postgres: '{url}', table: users, column: name"

    def mariadb(self, keys: Path) -> str:
        """The source that names a table of the file's lines."""
        port, data = free_port(), self.folder / "mariadb"
        (data / "app").mkdir(parents=True)
        load = self.write(
            "load.sql",
            f"CREATE TABLE app.users (name varchar(40));\nLOAD DATA INFILE '{keys}' INTO TABLE app.users;\n",
        )
        options = f"--datadir={data} --socket={data}/socket --port={port} --init-file={load} --user={getpass.getuser()}"
        self.start(
            [
                "mariadbd",
                "--no-defaults",
                "--skip-grant-tables",
                "--bind-address=127.0.0.1",
                *options.split(),
            ],
            port,
        )
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.recv(1)  # it greets us once the table is loaded
        return f"mysql: 'mysql://bench@127.0.0.1:{port}/app', table: users, column: name"

    def bloomgate(
        self,
        source: str = SQLITE,
        settings: str = "",
        route: str = "path: '/users/{key}'",
        routes: int = 1,
        tls: bool = False,
        changelog: bool = False,
    ) -> Server:
        port, admin = free_port(), free_port()
        listen = f"listen: '127.0.0.1:{port}'"
        others = "".join(
            f", {{ name: r{number}, path: '/api/v{number}/{{key}}', set: users }}"
            for number in range(1, routes)
        )
        config = self.write(
            f"{port}.yaml",
            f"""
            {f"tls: {{ {listen}, certificate: cert.pem, key: key.pem }}" if tls else listen}
            admin: 127.0.0.1:{admin}
            upstream: http://127.0.0.1:{self.origin}
            state_dir: state{port}
            sets: {{ users: {{ source: {{ {source} }}, {settings or "freshness: live"} }} }}
            routes: [{{ name: user, {route}, set: users }}{others}]""",
        )
        if changelog:
            subprocess.run(
                [BLOOMGATE, "changelog", "install", "-c", config], check=True, capture_output=True
            )
        gate = self.start([BLOOMGATE, "serve", "-c", config], port)
        gate.admin = admin
        while not (state := status(gate))["filter"]:
            if state["scan_error"]:
                raise RuntimeError(state["scan_error"])
            time.sleep(0.02)
        return gate
