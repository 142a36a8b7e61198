import bz2
import gzip

import pytest

from src.data.files import MAX_JSON_DEPTH, Source
from src.errors import UserError


def lines_of(path, **options):
    return [line for _, line in Source(str(path), **options).lines(path)]


def test_a_flag_names_a_file_a_folder_or_a_glob(tmp_path):
    folder = tmp_path / "数据 [1]"
    (folder / "deep").mkdir(parents=True)
    for name in ["b.txt", "a.txt", "deep/c", ".hidden"]:
        (folder / name).touch()

    def names(pattern):
        return [path.name for path in Source(str(pattern)).paths()]

    assert names(folder) == ["a.txt", "b.txt", "c"]
    assert names(folder / "b.txt") == ["b.txt"]
    assert names(tmp_path / "*" / "*.txt") == ["a.txt", "b.txt"]


def test_nothing_to_read(tmp_path):
    with pytest.raises(UserError, match="holds no files"):
        Source(str(tmp_path)).paths()
    with pytest.raises(UserError, match="missing: no such file"):
        Source(str(tmp_path / "missing")).paths()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
@pytest.mark.parametrize(("name", "pack"), [("a", bytes), ("a.GZ", gzip.compress), ("a.bz2", bz2.compress)])
def test_line_ends_encodings_and_compression(tmp_path, end, encoding, name, pack):
    path = tmp_path / name
    path.write_bytes(pack(end.join(["北京", "", " last "]).encode(encoding)))
    assert lines_of(path, encoding=encoding) == ["北京", "", " last "]


def test_byte_order_marks_go_and_unicode_separators_stay(tmp_path):
    path = tmp_path / "a"
    path.write_bytes("\ufeffa\u2028b\n\ufeffc\n".encode())
    assert lines_of(path) == ["a\u2028b", "c"]


@pytest.mark.parametrize(("encoding", "line"), [("gbk", 2), ("utf-16-le", 1)])
def test_another_encoding_names_the_line_and_the_flag(tmp_path, encoding, line):
    path = tmp_path / "a"
    path.write_bytes("fine\n北京\n".encode(encoding))
    with pytest.raises(UserError, match=f"a:{line}: .*--encoding"):
        lines_of(path, skip_bad_rows=True)


@pytest.mark.parametrize("content", [b"not gzip", gzip.compress(b"text\n" * 100)[:-10]])
def test_a_broken_archive(tmp_path, content):
    path = tmp_path / "a.gz"
    path.write_bytes(content)
    with pytest.raises(UserError, match="cannot be read"):
        lines_of(path)


def test_the_line_limit(tmp_path):
    path = tmp_path / "a"
    path.write_text("12345\n123456\n")
    with pytest.raises(UserError, match="a:2: the line is over 5"):
        list(Source(str(path)).lines(path, limit=5))


@pytest.mark.parametrize("too_deep", [MAX_JSON_DEPTH + 1, 100_000])
def test_the_nesting_limit(tmp_path, too_deep):
    path = tmp_path / "a"
    path.write_text("[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH)
    assert Source(str(path)).json_value(path)
    path.write_text("[" * too_deep + "]" * too_deep)
    with pytest.raises(UserError, match="nested over"):
        Source(str(path)).json_value(path)


def test_bad_json_lines_stop_the_run_or_are_listed(tmp_path):
    path = tmp_path / "a"
    path.write_text('{"n": 1}\n\n{"n": \n[2]\n{"n": 3}')
    with pytest.raises(UserError, match=r"a:3: not valid JSON.*--skip_bad_rows"):
        list(Source(str(path)).json_lines(path))
    source = Source(str(path), skip_bad_rows=True)
    assert list(source.json_lines(path)) == [(f"{path}:1", {"n": 1}), (f"{path}:5", {"n": 3})]
    assert [entry.split(": ")[0] for entry in source.skipped] == [f"{path}:3", f"{path}:4"]


def test_a_bad_json_file_names_the_line(tmp_path):
    path = tmp_path / "a"
    path.write_text('{\n"a": 1,\n"b" 2\n}')
    with pytest.raises(UserError, match="a:3: not valid JSON"):
        Source(str(path)).json_value(path)
