"""Running a query on a frame, in each engine. A runner takes the query, the frame, the table's name and any types."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import psycopg

_POSTGRES_TYPES = {
    pl.Float64: "double precision",
    pl.Int64: "integer",
    pl.String: "text",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime("us"): "timestamp",
    pl.Datetime("us", "UTC"): "timestamptz",
}
_POSTGRES_DEFINITIONS = """
    CREATE COLLATION pg_temp.loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    CREATE DOMAIN pg_temp.flag AS boolean
"""


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _fetched(cursor):
    names = [column[0] for column in cursor.description]
    return pl.DataFrame(cursor.fetchall(), schema=names, orient="row", infer_schema_length=None)


def in_duckdb(query, frame, table="data", types=None):
    with tempfile.TemporaryDirectory() as folder, closing(duckdb.connect()) as database:
        frame.write_parquet(f"{folder}/in.parquet")
        database.execute(f"CREATE TABLE {_quoted(table)} AS FROM read_parquet('{folder}/in.parquet')")
        for name, kind in (types or {}).items():
            database.execute(f"ALTER TABLE {_quoted(table)} ALTER {_quoted(name)} TYPE {kind}")
        database.execute(f"COPY ({query}) TO '{folder}/out.parquet'")
        return pl.read_parquet(f"{folder}/out.parquet")


def in_sqlite(query, frame, table="data", types=None):
    """Through a view, which has no rowid."""
    usual = ["REAL" if dtype.is_float() else "INTEGER" if dtype.is_integer() else "TEXT" for dtype in frame.dtypes]
    types = map((types or {}).get, frame.columns, usual)
    rows = [[cell.isoformat() if isinstance(cell, date) else cell for cell in row] for row in frame.iter_rows()]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE stored ({', '.join(map('{} {}'.format, map(_quoted, frame.columns), types))})")
        database.executemany(f"INSERT INTO stored VALUES ({', '.join('?' * frame.width)})", rows)
        database.execute(f"CREATE VIEW {_quoted(table)} AS SELECT * FROM stored")
        return _fetched(database.execute(query))


def postgres_programs():
    """The folder of the server's programs, or None."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    return Path(found[0]).resolve().parent if found else None


@contextmanager
def postgres_server():
    """Gives a runner. The server has only a socket in a private folder, and a locale that knows only ASCII."""
    programs, user = postgres_programs(), "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def run(program, *arguments):
        subprocess.run([programs / program, *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    def in_postgres(query, frame, table="data", types=None):
        types = {name: _POSTGRES_TYPES[dtype] for name, dtype in frame.schema.items()} | (types or {})
        columns = ", ".join(f"{_quoted(name)} {kind}" for name, kind in types.items())
        with psycopg.connect(host=folder, user="edcli", dbname="postgres") as database:
            database.execute(_POSTGRES_DEFINITIONS)
            database.execute(f"CREATE TEMPORARY TABLE {_quoted(table)} ({columns})")
            with database.cursor().copy(f"COPY {_quoted(table)} FROM STDIN") as copy:
                for row in frame.iter_rows():
                    copy.write_row(row)
            return _fetched(database.execute(query))

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path has to be short.
        if user:
            shutil.chown(folder, user)
        run("initdb", "data", "--username=edcli", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        options = f"-k {folder} -c listen_addresses= -c timezone=Asia/Tokyo -c jit=off"
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)
        try:
            yield in_postgres
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")
