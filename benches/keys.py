"""Keys of realistic shapes. A missing key ends in `q` or `0`, so that a service needs no table."""

import random
import sqlite3
import string
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path


def word(source: random.Random) -> str:
    return "".join(source.choices(string.ascii_lowercase, k=source.randint(6, 12)))


def long_path(source: random.Random) -> str:
    return "/".join(source.randbytes(12).hex() for _ in range(8))


SHAPES: dict[str, Callable[[random.Random], str]] = {
    "words": word,
    "uuids": lambda source: str(uuid.UUID(int=source.getrandbits(128)))[:-1],
    "integers": lambda source: str(source.randint(1, 10**9)),
    "paths": long_path,
}


def draw(shape: str, count: int, missing: bool) -> list[str]:
    source = random.Random(missing)
    last = "qa" if shape == "words" else "01"
    return [SHAPES[shape](source) + last[not missing] for _ in range(count)]


def create_database(path: Path, keys: Iterable[str], key_type: str = "TEXT") -> Path:
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"PRAGMA journal_mode = wal; CREATE TABLE users (name {key_type})")
        database.executemany("INSERT INTO users VALUES (?)", zip(keys))
        database.execute("CREATE INDEX names ON users (name)")
    return path
