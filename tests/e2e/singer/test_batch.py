"""BATCH messages and their files. test_batch_loaders.py gives them to real loaders."""

import datetime
import gzip
import stat
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import singer
from support.all_types import AllTypes


@pytest.fixture
def root(tap, tmp_path):
    tap.env["TMPDIR"] = str(tmp_path / "batches")
    return tmp_path / "batches"


pytestmark = pytest.mark.usefixtures("root")


def batches(form="jsonl", compression=None, **others):
    return {"encoding": {"format": form, "compression": compression}, **others}


def path_of(message):
    [url] = message["manifest"]
    assert url.startswith("file:///")
    return Path(url.removeprefix("file://"))


def table_of(message):
    path = path_of(message)
    return pq.read_table(path) if message["encoding"]["format"] == "parquet" else pa.ipc.open_file(path).read_all()


def rows_of(message):
    if message["encoding"]["format"] != "jsonl":
        return table_of(message).to_pylist()
    data = path_of(message).read_bytes()
    lines = gzip.decompress(data) if message["encoding"]["compression"] == "gzip" else data
    return [singer.parse(line.decode()) for line in lines.splitlines()]


def ids_of(messages):
    return [[row["id"] for row in rows_of(message)] for message in messages if message["type"] == "BATCH"]


def numbers(db, tap, count, name="t", method="FULL_TABLE"):
    db.run(f"CREATE TABLE {name} (id int PRIMARY KEY)", f"INSERT {name} SELECT value FROM GENERATE_SERIES(1, {count})")
    tap.select(f"dbo-{name}", method)


def as_typed(value, schema):
    """A value of a RECORD, as a typed column has it."""
    if value is not None and schema.get("format") == "date-time":
        return datetime.datetime.fromisoformat(value).replace(tzinfo=None)
    if value is not None and schema.get("format") == "time":
        return datetime.time.fromisoformat(value)
    return value


@pytest.mark.parametrize(
    ("form", "compression"), [("jsonl", "none"), ("jsonl", "gzip"), ("parquet", "gzip"), ("arrow", "none")]
)
def test_a_file_holds_the_values_of_the_records_and_their_version(db, tap, root, form, compression):
    AllTypes(db).insert()
    db.enable_cdc("all_types")
    tap.select("dbo-all_types", "LOG_BASED")
    plain = tap.sync(fraction_digits=None if form == "jsonl" else 6)

    run = tap.sync(batch_config=batches(form, compression))

    [message], [activation] = run.of_type("BATCH"), run.of_type("ACTIVATE_VERSION")
    assert run.records() == []
    assert run.of_type("SCHEMA") == plain.of_type("SCHEMA")
    assert run.messages.index(message) < run.messages.index(activation)
    assert message["encoding"] == {"format": form, "compression": compression}
    assert path_of(message).parent == root
    assert stat.S_IMODE(path_of(message).stat().st_mode) == 0o600

    rows, expected = rows_of(message), plain.records()
    if form != "jsonl":
        rows = [{k: Decimal(repr(v)) if isinstance(v, float) else v for k, v in row.items()} for row in rows]
        expected = [{k: as_typed(v, plain.properties()[k]) for k, v in row.items()} for row in expected]
    assert rows == [row | {"_sdc_table_version": activation["version"]} for row in expected]


@pytest.mark.parametrize("form", [None, "jsonl", "arrow"])
def test_arrow_is_loaded_only_when_asked_for(db, tap, form):
    numbers(db, tap, 1)
    with db.fault(match=r"SELECT.*FROM \[dbo\]\.\[t\]", stall=True) as pause:
        process = tap.start(batch_config=form and batches(form))
        pause.wait()
        assert ("libarrow" in Path(f"/proc/{process.popen.pid}/maps").read_text()) == (form == "arrow")


def test_what_a_typed_column_cannot_hold_is_text_as_in_a_record(db, tap):
    db.server.needs("seven digits")
    row = "('2024-12-31T23:59:59.9999999', '2024-01-02T03:04:05+02:00', 1.50)"
    db.run("CREATE TABLE t (at datetime2, zoned datetimeoffset(0), v decimal(9,2))", f"INSERT t VALUES {row}")
    tap.select("dbo-t").config |= {"fraction_digits": 7, "keep_offsets": True, "use_singer_decimal": True}
    [message] = tap.sync(batch_config=batches("arrow")).of_type("BATCH")
    assert [singer.data(row) for row in rows_of(message)] == tap.sync().rows()


def test_with_typed_files_a_change_has_the_key_of_its_loaded_row(db, tap):
    for table, keys in {"t": ["1234561"], "near": ["1234561", "1234562"]}.items():
        db.run(f"CREATE TABLE {table} (id datetime2 PRIMARY KEY, v int)")
        db.run(*(f"INSERT {table} VALUES ('2024-01-02T03:04:05.{key}', 1)" for key in keys))
        db.enable_change_tracking(table)
        tap.select(f"dbo-{table}", "CHANGE_TRACKING")
    tap.config["batch_config"] = batches("arrow")
    first = tap.sync(ok=False).says("dbo-near")
    assert ids_of(first.messages) == [[datetime.datetime(2024, 1, 2, 3, 4, 5, 123456)]]

    db.run("UPDATE t SET v = 2")
    second = tap.sync(first.state, ok=False)
    assert second.column("id") == ["2024-01-02T03:04:05.123456+00:00"]
    assert second.of_type("BATCH") == []


@pytest.mark.parametrize("form", ["jsonl", "arrow"])
def test_a_state_follows_the_whole_files_that_it_covers(db, tap, form):
    numbers(db, tap, 50)
    db.enable_change_tracking("t")
    tap.select("dbo-t", "CHANGE_TRACKING").config |= {"checkpoint_rows": 10, "max_connections": 1}
    tap.config["batch_config"] = batches(form, "gzip", batch_size=7)
    with db.fault(match=r"SELECT.*FROM \[dbo\]\.\[t\]", nth=3, stall=True) as pause:
        process = tap.start()
        process.read_until("STATE", 2)
        pause.wait()  # The state can come before the next query does.
        first = process.kill()
    assert ids_of(first.messages) == [[1, 2, 3, 4, 5, 6, 7], [8, 9, 10]]

    rest = ids_of(tap.sync(first.state).messages)
    assert [key for keys in rest for key in keys] == list(range(11, 51))


@pytest.mark.parametrize("form", ["jsonl", "parquet", "arrow"])
def test_a_large_file_is_written_in_parts(db, tap, form):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(8000))")
    db.run("INSERT t SELECT value, REPLICATE('v', 8000) FROM GENERATE_SERIES(1, 700)")
    assert ids_of(tap.select("dbo-t").sync(batch_config=batches(form, "gzip")).messages) == [list(range(1, 701))]


def test_no_state_covers_a_file_that_could_not_be_written(db, tap, root):
    numbers(db, tap, 3)
    failed = tap.sync(ok=False, batch_config=batches(storage={"prefix": "p" * 250}))
    failed.says("Cannot write the BATCH file", "too long")
    assert [message["type"] for message in failed.messages] == ["SCHEMA", "STATE"]
    assert list(root.iterdir()) == []
    assert ids_of(tap.sync(failed.state, batch_config=batches()).messages) == [[1, 2, 3]]


def test_a_key_is_once_in_a_message(db, tap):
    db.run("CREATE TABLE t (id int NOT NULL, v varchar(8000))", "INSERT t VALUES (1, 'a'), (2, 'a')")
    tap.select("dbo-t", table_key_properties=["id"])
    pause = db.fault(match=r"SELECT.*\[v\].*FROM \[dbo\]\.\[t\]", stall=True)
    process = tap.start(batch_config=batches())
    pause.wait()
    # After the key was checked, and with enough rows to go out before the next check.
    db.run("INSERT t SELECT value / 2, REPLICATE('v', 8000) FROM GENERATE_SERIES(6, 105)")
    pause.clear()
    files = ids_of(process.finish(ok=False).messages)
    assert all(len(set(keys)) == len(keys) for keys in files)
    assert sum(25 in keys for keys in files) == 2


@pytest.mark.parametrize("form", ["jsonl", "arrow"])
def test_a_value_that_the_loader_cannot_store_stops_its_stream_alone(db, tap, form):
    db.server.needs("raw UTF-16")
    numbers(db, tap, 3, "usual")
    db.run("CREATE TABLE t (id int PRIMARY KEY, v nvarchar(9))", "INSERT t VALUES (1, CAST(0x00D8 AS nvarchar(1)))")
    run = tap.select("dbo-t").sync(ok=False, batch_config=batches(form)).says("dbo-t", "not valid")
    assert ids_of(run.messages) == [[1, 2, 3]]
    assert [message["stream"] for message in run.of_type("ACTIVATE_VERSION")] == ["dbo-usual"]


def test_a_table_with_a_version_column_of_its_own_goes_as_records(db, tap):
    db.run("CREATE TABLE t (id int PRIMARY KEY, _sdc_table_version int)", "INSERT t VALUES (1, 7)")
    assert tap.select("dbo-t").sync(batch_config=batches()).column("_sdc_table_version") == [7]


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_config": {}},
        {"batch_config": {"encoding": {"format": ""}, "storage": {}, "batch_size": None}},
        {"batch_config": batches(storage={"root": "s3://bucket/batches"})},
        {"batch_config": batches(), "loader": "z3-target-bigquery"},
    ],
    ids=["empty", "blank", "remote", "bigquery"],
)
def test_rows_stay_records(db, tap, root, settings):
    numbers(db, tap, 2)
    assert tap.sync(**settings).column("id") == [1, 2]
    assert not root.exists()


def test_snowflakes_loader_gets_no_parquet_and_its_times_as_text(db, tap):
    db.server.needs("seven digits")
    db.run("CREATE TABLE t (at datetime2)", "INSERT t VALUES ('0001-01-01T00:00:00.0000019')")
    tap.select("dbo-t").config["loader"] = "meltanolabs-target-snowflake"
    for asked, given in {"parquet": "jsonl", "arrow": "arrow"}.items():
        [message] = tap.sync(batch_config=batches(asked)).of_type("BATCH")
        assert message["encoding"]["format"] == given
        assert rows_of(message)[0]["at"] == "0001-01-01T00:00:00.000001+00:00"


def test_a_relative_root_is_made_and_its_files_stay_for_a_loader_that_is_not_known(db, tap):
    numbers(db, tap, 2)
    config = batches("JSONL", storage={"root": "file://out/new", "prefix": "shop-"}, batch_size="1")
    messages = [message for _ in range(2) for message in tap.sync(batch_config=config).of_type("BATCH")]
    assert ids_of(messages) == [[1], [2], [1], [2]]
    assert {path_of(message) for message in messages} == set((tap.folder / "out/new").glob("shop-*.jsonl"))


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        (batches("csv"), "arrow, parquet or jsonl"),
        (batches("jsonl", "zip"), "gzip or none"),
        (batches(batch_size=0), "above 0"),
        (batches(storage={"prefix": "../up"}), "no slash"),
        (batches(storage={"root": "file:///dev/null/batches"}), "Not a directory"),
        ({"encoding": {"fromat": "arrow"}}, "fromat"),
        ("arrow", '"encoding"'),
    ],
)
def test_a_wrong_setting_is_named(tap, config, phrase):
    assert tap.select("*").sync(ok=False, batch_config=config).says("batch_config", phrase).stdout == ""
