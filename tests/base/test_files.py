import errno

import pytest

from stepgauge.base import files, units
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import dumps, read_json
from stepgauge.base.trees import ABSENT, differences, without


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_from_any_editor(tmp_path, encoding, newline):
    (tmp_path / "a").write_bytes(f"é{newline}b".encode(encoding))
    assert files.read_text(tmp_path / "a") == "é\nb"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"{\n\xe9}", "line 2: this is not UTF-8"),
        (b" ", "is empty"),
        (b'{\n"a": 1,,}', "line 2"),
        (b"[" * 200_000, "nests too deeply"),
        (b"0" * (2**20 + 1), "over the limit of 1 MiB"),
    ],
    ids=range(6),
)
def test_an_unreadable_file_names_its_cause(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_json(tmp_path / "a", max_bytes=2**20)


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = files.write_text(tmp_path / "a", "old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match="No space left"):
        files.write_text(path, "new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_two_folders_made_in_one_second_are_two_folders(tmp_path):
    assert len({files.new_folder(tmp_path, "_run") for _ in range(3)}) == 3


@pytest.mark.parametrize(("text", "name"), [("../a b/c", "_a_b_c"), ("-rf", "rf"), ("..", "_"), ("é" * 50, "é" * 40)])
def test_any_text_becomes_a_harmless_file_name(text, name):
    assert files.safe_name(text) == name


def test_json_is_strict():
    assert dumps({"a": (float("nan"), float("inf"), 1.5), 2: None}) == '{"a": [null, null, 1.5], "2": null}'


def test_configs_differ_by_meaning_and_not_by_spelling():
    a = {"same": (1.0, float("nan")), "flag": True, "gone": {"x": 1, "y": 2}, "list": [{"k": 1}]}
    b = {"same": [1, float("nan")], "flag": 1, "list": [{"k": 2}]}
    found = [(one.key, one.a, one.b) for one in differences(a, b)]
    assert found == [("flag", True, 1), ("gone", {"x": 1, "y": 2}, ABSENT), ("list.0.k", 1, 2)]
    assert without(a, ["*.x", "same", "l*"]) == {"flag": True, "gone": {"y": 2}}


def test_numbers_read_well():
    assert [units.number(n) for n in (1234567.8, 0.012345, 3e-7, None)] == ["1,234,568", "0.0123", "3.00e-07", "n/a"]
    assert [units.duration(s) for s in (2e-7, 0.0125, 90, 600)] == ["200 ns", "12.5 ms", "90.0 s", "10.0 min"]


def test_a_walk_gives_each_folder_once_by_its_own_name_and_skips_what_is_hidden_or_installed(tmp_path):
    for name in ("run/a.txt", "run/.b.txt", ".git/c.txt", "site-packages/d.txt", "run/e.csv"):
        files.write_text(tmp_path / name, "")
    (tmp_path / "latest").symlink_to("run")
    (tmp_path / "run" / "up").symlink_to("..")
    (tmp_path / "run" / "broken.txt").symlink_to("nowhere")
    assert files.files_below(tmp_path, ".txt") == [tmp_path / "run" / "a.txt"]
    assert [path.name for path in files.files_below(tmp_path, ".txt", hidden=True)] == ["c.txt", ".b.txt", "a.txt"]
