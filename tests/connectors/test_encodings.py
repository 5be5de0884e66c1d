"""Turning bytes into text: what is recognised, and what --encoding decides."""

import json
import os

import pytest

from qtf_connectors.formats.detect import read_records
from qtf_connectors.formats.options import ReadOptions
from qtf_connectors.formats.streams import CHUNK
from qtf_stream import InputError
from qtf_stream.cli.wiring import read_answers
from tests.support.processes import qtf_command
from tests.support.reading import read, write

HEADER = "task,worker,value\n"
LINE = '{"task": "Zoë", "worker": "w", "value": 1}\n'
FORMS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("form", FORMS)
def test_the_undocumented_detector_of_the_json_module(form):
    assert json.detect_encoding("task".encode(form)[:4]) == form
    marked = "utf-8-sig" if form == "utf-8" else form[:6]
    assert json.detect_encoding("\ufefftask".encode(form)[:4]) == marked


@pytest.mark.parametrize("flag", [None, "cp1251"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("text", [HEADER + "Zoë,w,1\n", "\n" + LINE])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_unicode_is_read(tmp_path, form, text, mark, flag):
    write(tmp_path / "a.csv", (mark + text).encode(form))
    assert read(tmp_path, encoding=flag).claims == [("Zoë", "w", 1)]


def test_utf_8_and_windows_1252_may_share_a_file(tmp_path, caplog):
    rows = "Zoë,w,1\n".encode() + "Zoë €,w,2\n".encode("cp1252") + b"\xe2\x80\x81\x81\xe2\x80,w,3\n"
    found = read(write(tmp_path / "a.csv", HEADER.encode() + rows))
    assert [task for task, _, _ in found.claims] == ["Zoë", "Zoë €", "\x81â€"]
    assert caplog.text.count("a.csv is not all UTF-8") == 1


def test_a_character_may_straddle_two_chunks(tmp_path, caplog):
    rows = CHUNK // 3000 * 3
    found = read(write(tmp_path / "a.csv", HEADER + f"{'€' * 1000},w,1\n" * rows))
    assert found.claims == [("€" * 1000, "w", 1)] * rows and not caplog.text


def test_zeros_at_the_start_of_a_log_cost_one_line(tmp_path):
    found = read(write(tmp_path / "a.jsonl", "\0" * 9 + LINE * 2))
    assert (found.claims, len(found.rejects)) == ([("Zoë", "w", 1)], 1)


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16-be"])
def test_a_pipe_delivers_a_line_without_waiting_for_the_next(form):
    ends = os.pipe()
    with os.fdopen(ends[1], "wb", 0) as writer, os.fdopen(ends[0], "rb") as pipe:
        writer.write(LINE.encode(form))
        batches = read_records(pipe, ReadOptions("pipe", 1000))
        assert next(batches).raw([0]) == [LINE.strip()]
        writer.write(LINE.encode(form.removesuffix("-sig")))
        assert list(next(batches).positions) == [2]


@pytest.mark.parametrize("text", [HEADER + "学校,w,1\n", LINE.replace("Zoë", "学校")])
def test_the_flag_wins_over_text_that_happens_to_be_valid_utf_8(tmp_path, text, caplog):
    file = write(tmp_path / "a.csv", text.encode("gbk"))
    assert read(file, encoding="gbk").claims == [("学校", "w", 1)]
    assert "a.csv looks like UTF-8, but is read as gbk" in caplog.text
    piped = qtf_command("claims", "-", "--encoding", "gbk", stdin=file.read_bytes())
    assert "学校,w,1," in piped.stdout


def test_the_flag_wins_over_a_guess_at_the_byte_order(tmp_path):
    file = write(tmp_path / "a.csv", "一,task,worker,value\n1,t,w,1\n".encode("utf-16-le"))
    assert read(file, encoding="utf-16-le").claims == [("t", "w", 1)]


def test_a_file_said_to_be_utf_8_is_not_read_as_windows_1252(tmp_path):
    file = write(tmp_path / "a.csv", (HEADER + "Zoë,w,1\n" * CHUNK).encode() + b"Zo\xeb,w,1\n")
    with pytest.raises(InputError, match=r"a\.csv is not valid utf-8"):
        read(file, encoding="UTF8", size=CHUNK)


@pytest.mark.parametrize("place", ["", "*"])
def test_utf_8_is_recognised_in_a_folder_or_a_glob(tmp_path, place, caplog):
    write(tmp_path / "a.csv", (HEADER + "Щи,w,1\n").encode("cp1251"))
    write(tmp_path / "b.jsonl", "\n" * 20_000 + LINE.replace("Zoë", "Щи"))
    assert read(tmp_path / place, encoding="cp1251").claims == [("Щи", "w", 1)] * 2
    assert "b.jsonl looks like UTF-8, and is read as that" in caplog.text
    assert "a.csv" not in caplog.text


def test_known_answers_may_be_utf_8_when_the_claims_are_not(tmp_path):
    for encoding in ("utf-8", "cp1251"):
        file = write(tmp_path / "a.csv", "task,truth\nЩи,1\n".encode(encoding))
        assert read_answers(str(file), flags={"encoding": "cp1251"}) == {"Щи": 1}
