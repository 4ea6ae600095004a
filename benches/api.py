"""`api.py DATABASE PORT` serves a SQLite table; `api.py DATABASE` adds 200 keys a second to it."""

import asyncio
import itertools
import sqlite3
import sys
import time


async def serve(database: sqlite3.Connection, port: int) -> None:
    lookups = itertools.count()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while head := await reader.readuntil(b"\r\n\r\n"):
            key, count = head.split()[1].decode().rsplit("/")[-1], next(lookups)
            row = database.execute("SELECT rowid FROM users WHERE name = ?", [key]).fetchone()
            status, body = ("200 OK", f"user {row[0]}") if row else ("404 Not Found", "not found")
            body = str(count) if key == "count" else body
            headers = f"Cache-Control: max-age=600\r\nContent-Length: {len(body)}"
            writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}".encode())

    asyncio.get_running_loop().set_exception_handler(lambda _loop, _closed_by_client: None)
    await (await asyncio.start_server(answer, "127.0.0.1", port)).serve_forever()


def keep_writing(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA synchronous = off")
    started = time.monotonic()
    for number in range(200 * 3600):
        database.execute("INSERT INTO users VALUES (?)", [f"new{number}a"])
        time.sleep(max(0, started + number / 200 - time.monotonic()))


if __name__ == "__main__":
    connection = sqlite3.connect(sys.argv[1], isolation_level=None)
    if sys.argv[2:]:
        asyncio.run(serve(connection, int(sys.argv[2])))
    else:
        keep_writing(connection)
