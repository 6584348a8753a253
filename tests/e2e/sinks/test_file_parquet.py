"""The file sink's Parquet: its types as others read them, its files, and its commits."""

import datetime
import decimal
import json
import random
import shutil
import struct
import subprocess
import time

import duckdb
import polars
import pyarrow.parquet
import pytest

from support import samples, wait_until
from support.all_types import COLUMNS, AllTypes, assert_exact, canonical
from support.files import read_records, rebuild
from support.programs import BIN
from support.replica import track


def into_parquet(tailrace, **options):
    tailrace.config["sink"] = {"plugin": "file", "path": "out", "format": "parquet"} | options
    return tailrace.folder / "out/dbo-t"


def typed(column, value):
    kind = COLUMNS[column][0].partition("(")[0] if column in COLUMNS and value is not None else ""
    if kind == "date":
        return datetime.date.fromisoformat(value[:10])
    if kind == "time":
        return datetime.time.fromisoformat(value)
    if "datetime" in kind:
        return datetime.datetime.fromisoformat(value.removesuffix("Z"))
    if kind in ("binary", "varbinary", "image"):
        return bytes.fromhex(value)
    if kind == "real":
        return struct.unpack("f", struct.pack("f", value))[0]
    return float(value) if kind == "float" else value


def read_with_duckdb(path):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as duck:
        found = duck.execute(
            "SELECT * REPLACE (c_datetimeoffset AT TIME ZONE 'UTC' AS c_datetimeoffset) FROM read_parquet(?)",
            [str(path)],
        )
        return [dict(zip([column[0] for column in found.description], row, strict=True)) for row in found.fetchall()]


def assert_all_read(path, names, expected):
    assert [tuple(row.values()) for row in pyarrow.parquet.read_table(path, columns=names).to_pylist()] == expected
    assert polars.read_parquet(path, columns=names).rows() == expected
    with duckdb.connect() as duck:
        assert duck.read_parquet(str(path)).select(*(f'"{name}"' for name in names)).fetchall() == expected


def test_three_readers_get_every_type_exactly(db, tailrace):
    expected = [{name: typed(name, value) for name, value in row.items()} for row in AllTypes(db, "t").insert()]
    folder = into_parquet(tailrace.select("dbo-t"))
    tailrace("run")
    [path] = folder.glob("*.parquet")

    table = pyarrow.parquet.read_table(path)
    assert str(table.schema.field("c_datetimeoffset").type) == "timestamp[us, tz=UTC]"
    for rows in (table.to_pylist(), polars.read_parquet(path).to_dicts(), read_with_duckdb(path)):
        for row in rows:
            row["c_datetimeoffset"] = row["c_datetimeoffset"] and row["c_datetimeoffset"].replace(tzinfo=None)
        assert_exact([{name: row[name] for name in expected[0]} for row in rows], expected, canonical)


@pytest.mark.parametrize("compression", [None, "gzip", "none"])
def test_columns_have_their_types_statistics_and_a_dictionary_where_it_pays(db, tailrace, compression):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, small tinyint, amount decimal(38,20), kind varchar(9), note varchar(9))",
        "INSERT t SELECT value, 255, value, 'same', CAST(value AS varchar(9)) FROM GENERATE_SERIES(1, 50)",
    )
    folder = into_parquet(tailrace.select("dbo-t"), compression=compression)
    tailrace("run")

    file = pyarrow.parquet.ParquetFile(*folder.glob("*.parquet"))
    assert [str(kind) for kind in file.schema_arrow.types[:4]] == ["int32", "int16", "decimal128(38, 20)", "string"]
    chunks = {name: file.metadata.row_group(0).column(index) for index, name in enumerate(file.schema_arrow.names)}
    assert {chunk.compression for chunk in chunks.values()} == {
        {None: "ZSTD", "gzip": "GZIP", "none": "UNCOMPRESSED"}[compression]
    }
    assert {name for name, chunk in chunks.items() if chunk.has_dictionary_page} == {"kind", "_sdc_op"}
    assert (chunks["amount"].statistics.min, chunks["amount"].statistics.max) == (decimal.Decimal(1), 50)
    amount = json.loads((folder / "_stream.json").read_text())["columns"][2]
    assert (amount["source_type"], amount["precision"], amount["scale"]) == ("decimal", 38, 20)


def test_random_ordered_and_repeated_uuids_are_each_compressed(db, tailrace):
    count = 4000
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, random uniqueidentifier, ordered uniqueidentifier, "
        "repeated uniqueidentifier)",
        "INSERT t SELECT value, NEWID(), CONCAT(10000000 + value, '-9b1f-e611-80c5-000d3a7f42bd'), "
        "CAST(HASHBYTES('MD5', CAST(value % 1500 AS varchar(9))) AS uniqueidentifier) "
        f"FROM GENERATE_SERIES(1, {count})",
    )
    folder = into_parquet(tailrace.select("dbo-t"))
    tailrace("run")
    [path] = folder.glob("*.parquet")

    group = pyarrow.parquet.read_metadata(path).row_group(0)
    assert group.column(1).total_compressed_size < 23 * count  # Plain, each takes 40 bytes.
    assert group.column(2).total_compressed_size < 5 * count
    assert group.column(3).total_compressed_size < 12 * count
    names = ["random", "ordered", "repeated"]
    expected = [
        tuple(str(uuid).lower() for uuid in row)
        for row in db.query("SELECT random, ordered, repeated FROM t ORDER BY id")
    ]
    assert_all_read(path, names, expected)


def test_nulls_may_begin_and_end_at_any_row(db, tailrace):
    """The rows come in several batches, and each column has its first NULL in another place."""
    columns = {
        "flag bit": ("value % 3", "value = 1"),
        "small smallint": ("value", "value = 9"),
        "big bigint": ("value", "value % 7 = 0 AND value > 1500"),
        "amount decimal(30,2)": ("-value", "value BETWEEN 2001 AND 4000"),
        "weight float": ("value", "value = 5000"),
        "day date": ("DATEADD(day, value, '2024-01-01')", "value > 8"),
        "name nvarchar(9)": ("CONCAT(N'é', value)", "value % 2 = 0 AND value > 3000"),
        "raw varbinary(4)": ("CAST(value AS varbinary(4))", "value % 1001 = 0"),
    }
    values = ", ".join(f"CASE WHEN NOT ({is_null}) THEN {value} END" for value, is_null in columns.values())
    db.run(
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(columns)})",
        f"INSERT t SELECT value, {values} FROM GENERATE_SERIES(1, 5000)",
    )
    folder = into_parquet(tailrace.select("dbo-t"))
    tailrace("run")

    names = [column.split()[0] for column in columns]
    expected = db.query(f"SELECT {', '.join(names)}, CAST(id AS bigint) FROM t ORDER BY id")
    assert_all_read(*folder.glob("*.parquet"), [*names, "_sdc_seq"], [tuple(row) for row in expected])


def test_only_the_encodings_that_every_reader_has_are_used(db, tailrace):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, big bigint, amount decimal(18,0), at datetime2(6), mixed int, "
        "guid uniqueidentifier, filler varchar(max))",
        "INSERT t SELECT value, value, value, DATEADD(day, value, '2024-01-01'), value % 7, NEWID(), "
        "REPLICATE(CAST('x' AS varchar(max)), 260000) FROM GENERATE_SERIES(1, 100)",
        f"INSERT t (id, big, amount, at) VALUES (101, {2**63 - 1}, {10**18 - 1}, '9999-12-31'), "
        f"(102, NULL, NULL, NULL), ({2**31 - 1}, {-(2**63)}, {1 - 10**18}, '0001-01-01')",
    )
    folder = into_parquet(tailrace.select("dbo-t"))
    tailrace("run")
    [path] = folder.glob("*.parquet")

    file = pyarrow.parquet.ParquetFile(path)
    chunks = file.metadata.row_group(1).to_dict()["columns"]
    assert {name for chunk in chunks for name in chunk["encodings"]} == {"PLAIN", "RLE", "RLE_DICTIONARY"}
    names = ["id", "big", "amount", "at", "guid"]
    expected = [
        (*row[:4], row[4] and str(row[4]).lower()) for row in db.query(f"SELECT {', '.join(names)} FROM t ORDER BY id")
    ]
    assert_all_read(path, names, expected)


def test_offsets_are_kept_as_text_on_request(db, tailrace):
    moment = "2024-01-01T00:30:00.12+05:45"
    db.run("CREATE TABLE t (id int PRIMARY KEY, at datetimeoffset(2))", f"INSERT t VALUES (1, '{moment}')")
    folder = into_parquet(tailrace.select("dbo-t"))
    tailrace("run", keep_offsets=True)

    assert [record["at"] for record in read_records(folder)] == [moment]
    assert rebuild(folder, select="timezone('UTC', #2)") == [(datetime.datetime(2023, 12, 31, 18, 45, 0, 120000),)]
    tailrace("verify", keep_offsets=True)


def test_a_key_that_differs_in_the_seventh_digit_survives_the_delete_of_the_other(db, tailrace):
    db.server.needs("seven digits")
    db.run("CREATE TABLE t (at datetime2 PRIMARY KEY, id int)", "INSERT t VALUES ('2024-01-01T00:00:00.0000002', 1)")
    write = track(db, "LOG_BASED", "t")
    folder = into_parquet(tailrace.select("dbo-t", "LOG_BASED"))
    tailrace("run")
    write("INSERT t VALUES ('2024-01-01T00:00:00.0000001', 2)", "DELETE t WHERE id = 1")
    tailrace("run")

    assert rebuild(folder, select="id") == [(2,)]


def test_each_row_has_the_digits_that_were_cut_from_its_key(db, tailrace):
    db.server.needs("seven digits")
    db.run(
        "CREATE TABLE t (at datetime2, clock time, PRIMARY KEY (at, clock))",
        "INSERT t VALUES ('2024-01-01T00:00:01.0000003', '01:00:00.0000004'), ('2024-01-01T00:00:02', '01:00:00'), "
        "('2024-01-01T00:00:03', '01:00:00.0000009')",
    )
    folder = into_parquet(tailrace.select("dbo-t"))
    tailrace("run")

    assert_all_read(*folder.glob("*.parquet"), ["_sdc_key_rest"], [("1:3 2:4",), (None,), ("2:9",)])


@pytest.mark.parametrize("formats", [("jsonl", "parquet"), ("parquet", "csv")], ids="-".join)
def test_a_change_to_or_from_parquet_takes_a_reload(lines, formats):
    lines.add("a")
    lines.sink(format=formats[0])
    lines.tailrace("run")
    lines.add("b")
    lines.sink(format=formats[1])
    lines.tailrace("run", ok=False).says("--reload")
    lines.tailrace("run", "--reload", "t")

    assert [text for _, text in rebuild(lines.out / "t", "offset")] == lines.texts


def test_a_trickle_makes_no_file_for_each_round_and_a_kill_loses_none_of_it(lines):
    lines.sink(format="parquet", rotate_seconds=3600)
    lines.add("loaded")
    for end in ("terminate", "kill"):
        before = len(lines.files()) + 1
        process = lines.tailrace.start("run", "--follow", poll_interval_ms=10, checkpoint_rows=2)
        wait_until(lambda before=before: len(lines.files()) == before, "the first commit")
        for number in range(10):
            lines.add(f"{end} {number}")
            time.sleep(0.03)
        assert len(lines.files()) <= before + 1
        getattr(process.popen, end)()
        process.finish(ok=end == "terminate")
        lines.tailrace("run")
        assert [record["text"] for record in read_records(lines.out / "t")] == lines.texts
        lines.add("between")


def test_a_load_of_many_rounds_makes_one_file(db, tailrace):
    db.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT t SELECT value FROM GENERATE_SERIES(1, 30)")
    folder = into_parquet(tailrace.select("dbo-t"), rotate_seconds=3600)
    tailrace("run", checkpoint_rows=2)

    assert [pyarrow.parquet.ParquetFile(path).metadata.num_rows for path in folder.glob("0*")] == [30]


def test_a_deferred_commit_comes_when_it_is_due(lines):
    lines.sink(format="parquet", rotate_seconds=1)
    lines.add("loaded")
    lines.tailrace.start("run", "--follow", poll_interval_ms=10)
    wait_until(lines.files, "the load")
    lines.add("changed")
    wait_until(lambda: len(read_records(lines.out / "t")) == 2, "the change")


def test_large_streams_are_cut_into_row_groups_and_files(lines):
    lines.add(*(random.Random(number).randbytes(50_000).hex() for number in range(320)))
    lines.sink(format="parquet", compression="none", rotate_bytes=30_000_000)
    lines.tailrace("run")

    assert [pyarrow.parquet.ParquetFile(path).num_row_groups for path in lines.files()] == [2, 1]
    assert [record["text"] for record in read_records(lines.out / "t")] == lines.texts


@pytest.mark.parametrize("rows_per_file", [10, 1500])
def test_a_file_ends_with_the_row_that_fills_it(lines, rows_per_file):
    lines.add(*["x" * 1000] * 2 * rows_per_file)
    lines.sink(format="parquet", rotate_bytes=1000 * rows_per_file)
    lines.tailrace("run")

    counts = [pyarrow.parquet.read_metadata(path).num_rows for path in lines.files()]
    assert sum(counts) == 2 * rows_per_file
    assert 0.95 * rows_per_file <= counts[0] <= rows_per_file  # A row takes a few bytes more than its text.


@pytest.mark.parametrize("rotate_bytes", [2_000_000, 100_000_000])
def test_streams_that_exceed_the_shared_memory_lose_nothing(lines, rotate_bytes):
    streams = [f"t{number}" for number in range(24)]
    lines.select(*streams)
    lines.sink(format="parquet", rotate_seconds=3600, rotate_bytes=rotate_bytes)
    lines.tailrace("run")
    lines.add(*[f"{number:100000}" for number in range(20)])
    lines.tailrace("run")

    for stream in streams:
        assert [record["text"] for record in read_records(lines.out / stream)] == lines.texts


def test_verify_names_a_damaged_file(lines):
    lines.add("some text")
    lines.sink(format="parquet", compression="none")
    lines.tailrace("run")
    [path] = lines.files()
    whole = path.read_bytes()
    for damaged in (whole[:-9], whole.replace(b"some text", b"same text")):
        path.write_bytes(damaged)
        run = lines.tailrace("verify", ok=False)
        assert f"{path.name}: " in run.stdout + run.stderr


def test_a_sample_goes_on(lines):
    shutil.copytree(samples.SAMPLES / "files-parquet/out", lines.out)
    lines.add("one", "two", "three")
    lines.sink(format="parquet")
    lines.tailrace("run")

    assert len(lines.files()) == 2
    assert [text for _, text in rebuild(lines.out / "t", "offset")] == lines.texts
    lines.tailrace("verify")


def test_arrow_is_needed_only_for_parquet_and_s3(lines, tmp_path):
    for plugin in (BIN.parent / "lib/tailrace/plugins").glob("sink-*.so"):
        assert "arrow" not in subprocess.check_output(["readelf", "--dynamic", plugin], text=True).split("Library r")[0]
    plugins = tmp_path / "built-without/plugins"
    plugins.mkdir(parents=True)
    shutil.copy(BIN.parent / "lib/tailrace/plugins/sink-file.so", plugins)
    lines.tailrace.env["TAILRACE_PLUGIN_PATH"] += f":{plugins}"
    lines.add("a")
    lines.tailrace("run")

    lines.sink(format="parquet")
    lines.tailrace("run", ok=False).says("Apache Arrow", "pip install 'tailrace[arrow]'")
