"""The least that a Python program must do to copy tables between PostgreSQL databases: no snapshot, audit or stamp."""

import os
import select
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg


def relay(reader, writer, table, rows):
    with (
        reader.cursor().copy(f"COPY ({rows}) TO STDOUT (FORMAT binary)"),
        writer.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy,
    ):
        link, chunk, length = reader.pgconn, bytearray(), 0
        receive = link.get_copy_data
        while length == 0:
            length, row = receive(1)
            while length > 0:
                chunk += row
                length, row = receive(1)
            if length < 0 or len(chunk) >= 128 << 10:
                copy.write(chunk)
                chunk = bytearray()
            if length == 0:
                select.select([link.socket], [], [])
                link.consume_input()
        while link.get_result():
            pass


def work(share):
    with psycopg.connect(source, autocommit=True) as reader, psycopg.connect(target) as writer:
        for table, create, rows in share:
            if create:
                writer.execute(create)
            relay(reader, writer, table, rows)
            writer.commit()


def ranges(table, create):
    with psycopg.connect(source) as reader, psycopg.connect(target) as writer:
        step = reader.execute("SELECT pg_relation_size(%s) / 8192", [table]).fetchone()[0] // cores + 1
        writer.execute(create)
    for page in range(0, cores * step, step):
        yield table, None, f"SELECT * FROM {table} WHERE ctid >= '({page},0)' AND ctid < '({page + step},0)'"


source, target, *pairs = sys.argv[1:]
cores = os.cpu_count()
parts = [(table, create, f"TABLE {table}") for table, create in zip(pairs[::2], pairs[1::2], strict=True)]
if len(parts) == 1:
    parts = list(ranges(*pairs))
with ThreadPoolExecutor() as threads:
    list(threads.map(work, [parts[first::cores] for first in range(cores)]))
