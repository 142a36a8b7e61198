import struct

import numpy as np
import pytest
from mindspore.mindrecord import FileWriter

from src.data import records
from src.data.files import Source
from src.data.records import is_records, read_records, records_fingerprint
from src.errors import UserError

ROWS = [{"input_ids": np.arange(4) + row, "weights": np.float32([row / 2])} for row in range(6)]


def write_tfrecord(path, rows):
    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def field(number, data):
        return bytes([number << 3 | 2]) + varint(len(data)) + data

    def feature(values):
        if values.dtype.kind == "f":
            return field(2, field(1, values.astype("<f4").tobytes()))
        return field(3, field(1, b"".join(map(varint, values.tolist()))))

    with path.open("wb") as file:
        for row in rows:
            entries = (field(1, field(1, key.encode()) + field(2, feature(row[key]))) for key in row)
            example = field(1, b"".join(entries))
            for part in (struct.pack("<Q", len(example)), example):
                file.write(part + records._checksum(part))
    return path


def write_mindrecord(path, rows):
    writer = FileWriter(str(path))
    writer.set_header_size(1 << 14)
    writer.set_page_size(1 << 15)
    writer.add_schema({key: {"type": values.dtype.name, "shape": [-1]} for key, values in rows[0].items()})
    writer.write_raw_data(rows)
    writer.commit()
    return path


@pytest.fixture
def read(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("cache"))
    return lambda path: read_records(Source(str(path)), cache)


@pytest.mark.parametrize("write", [write_tfrecord, write_mindrecord])
def test_a_folder_is_known_by_content_and_converted_once(tmp_path, read, monkeypatch, write):
    write(tmp_path / "a", ROWS[:4])
    write(tmp_path / "b", ROWS[4:])
    (tmp_path / "schema.json").write_text("{}")
    assert is_records(Source(str(tmp_path)))
    read(tmp_path)
    monkeypatch.delattr(records, "_convert")
    for key, column in read(tmp_path).items():
        assert column.dtype.itemsize == 4
        assert np.array_equal(column, [row[key] for row in ROWS])


def test_googles_own_files(data, read):
    columns = read(data / "tfrecord" / "mrpc" / "eval.tf_record")
    assert columns["input_ids"].shape == (408, 128) and columns["label_ids"].shape == (408, 1)
    assert not is_records(Source(str(data / "glue" / "MRPC")))


def test_the_fingerprint_follows_the_rows_and_not_the_place(tmp_path):
    def fingerprint(name, rows):
        return records_fingerprint(Source(str(write_tfrecord(tmp_path / name, rows))), str(tmp_path / "cache"))

    assert fingerprint("a", ROWS) == fingerprint("b", ROWS) != fingerprint("a", ROWS[1:])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[:-9], "record 6 is damaged"),
        (lambda good: good[:40] + b"\x7f" + good[41:], "record 1 is damaged"),
        (lambda good: b"plain text, misnamed", "record 1 is damaged"),
        (lambda good: b"", "no records"),
    ],
)
def test_damaged_tfrecords(tmp_path, read, spoil, message):
    path = write_tfrecord(tmp_path / "x.tfrecord", ROWS)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        read(path)


def test_damaged_mindrecords(tmp_path, read):
    path = write_mindrecord(tmp_path / "x.mindrecord", ROWS)
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(UserError, match="not a MindRecord file"):
        read(path)
    (tmp_path / "x.mindrecord.db").unlink()
    with pytest.raises(UserError, match="index"):
        read(path)


def test_inconsistent_files(tmp_path, read):
    wider = ROWS[0] | {"input_ids": np.arange(5)}
    with pytest.raises(UserError, match="all alike"):
        read(write_tfrecord(tmp_path / "a", [*ROWS, wider]))
    write_tfrecord(tmp_path / "a", ROWS)
    write_tfrecord(tmp_path / "b", [wider])
    with pytest.raises(UserError, match="earlier rows"):
        read(tmp_path)
    (tmp_path / "b").write_text("Some text.")
    with pytest.raises(UserError, match="not a record file"):
        read(tmp_path)
