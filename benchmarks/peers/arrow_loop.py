"""The least that a Python program must do to copy tables into DuckDB: one reader, and no audit, stamp or range."""

import sys

import duckdb
import psycopg
import pyarrow as pa
from pyarrow import csv


def batches(table, schema):
    options = csv.ReadOptions(column_names=schema.names), None, csv.ConvertOptions(column_types=schema)
    with reader.cursor().copy(f"COPY {table} TO STDOUT (FORMAT csv)"):
        length, receive = 1, reader.pgconn.get_copy_data
        while length > 0:
            chunk = bytearray()
            while len(chunk) < 8 << 20 and length > 0:
                length, row = receive(0)
                chunk += row
            if chunk:
                yield from csv.read_csv(pa.py_buffer(chunk), *options).to_batches()
        while reader.pgconn.get_result():
            pass


source, path, *pairs = sys.argv[1:]
with psycopg.connect(source) as reader, duckdb.connect(path) as writer:
    for table, create in zip(pairs[::2], pairs[1::2], strict=True):
        writer.begin()
        schema = writer.execute(create).sql(f"FROM {table}").to_arrow_table().schema
        writer.from_arrow(pa.RecordBatchReader.from_batches(schema, batches(table, schema))).insert_into(table)
        writer.commit()
