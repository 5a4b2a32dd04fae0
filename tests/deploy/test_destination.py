"""`--force` keeps every file that it did not write, and a kill leaves the old bundle or the new."""

import hashlib
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import stepgauge
from stepgauge.deploy import destination
from support.traces import manifest_of

MINE = {"notes.txt": "mine", "model/table.xml": "table", "model/assets/cup.stl": "cup", "logs/a/1.csv": "log"}


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".export.sha256")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def exported(label, *extra):
    manifest = replace(manifest_of([]), task=label, files=list(extra))
    return {"policy.yaml": manifest.to_yaml(), **dict.fromkeys(("policy.onnx", "reference.npz", *extra), label)}


def force(folder, files):
    with destination.staged_bundle(folder, force=True, notes=(notes := [])) as scratch:
        write(scratch, files)
    return notes


OLD, NEW = exported("old", "model/scene.xml", "model/assets/leg.stl"), exported("new", "model/scene.xml", "motion.npz")
SUMS = {
    ".export.sha256": "".join(f"{hashlib.sha256(text.encode()).hexdigest()}  {name}\n" for name, text in OLD.items())
}


def test_links_and_empty_folders_are_kept_and_the_old_export_s_files_go(tmp_path):
    bundle = write(tmp_path / "bundle", OLD | MINE | SUMS)
    (bundle / "model/empty").mkdir()
    (bundle / "latest").symlink_to("nowhere")
    force(bundle, NEW)
    assert content(bundle) == NEW | MINE
    assert ((bundle / "model/empty").is_dir(), (bundle / "latest").readlink()) == (True, Path("nowhere"))
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]
    force(write(tmp_path / "plain", OLD | SUMS), exported("no model"))
    assert not (tmp_path / "plain/model").exists()


@pytest.mark.parametrize("name", ["model/scene.xml", "model", "motion.npz/part"])
def test_a_user_s_file_is_not_overwritten_by_a_new_one_of_its_name(tmp_path, name):
    bundle = write(tmp_path / "bundle", before := exported("no model") | {name: "mine"})
    with pytest.raises(stepgauge.InputError, match="needs the name"):
        force(bundle, NEW)
    assert content(tmp_path) == {f"bundle/{name}": text for name, text in before.items()}


def test_a_bundle_of_format_1_lists_no_files_and_keeps_the_user_s(fixtures, tmp_path):
    bundle = write(shutil.copytree(fixtures / "stored/bundle-1/cartpole", tmp_path / "bundle"), MINE)
    manifest = (bundle / "policy.yaml").read_text()
    assert any("policy.yaml may have been edited" in note for note in force(bundle, NEW))
    assert content(bundle).items() >= (NEW | MINE | {"policy.old.yaml": manifest}).items()


def test_an_edited_file_is_kept_under_a_free_name(tmp_path):
    force(bundle := tmp_path / "bundle", OLD | {"README.md": "old"})
    edits = {"README.md": "my notes", "policy.yaml": OLD["policy.yaml"] + "# mine", "model/assets/leg.stl": "longer"}
    write(bundle, edits | {"README.old.md": "earlier"})
    notes = force(bundle, NEW)
    kept = dict(zip(("README.old-2.md", "policy.old.yaml", "model/assets/leg.old.stl"), edits.values(), strict=True))
    assert content(bundle) == NEW | kept | {"README.old.md": "earlier"}
    assert [sum(name in note for note in notes) for name in kept] == [1, 1, 1]
    assert force(bundle, OLD) == []


@pytest.mark.parametrize("how", ["exchange", "rename"])
def test_a_kill_at_each_step_leaves_the_old_bundle_or_the_new(tmp_path, how):
    old, new = write(tmp_path / "old", OLD | MINE | SUMS), write(tmp_path / "new", NEW)
    script = Path(__file__).parents[1] / "support/replace_and_die.py"
    subprocess.run([sys.executable, script, old, new, tmp_path / "attempts", how], check=True, timeout=120)
    left = []
    for attempt in sorted((tmp_path / "attempts").iterdir(), key=lambda folder: int(folder.name)):
        bundle = attempt / "bundle"
        if not bundle.exists():
            left.append("set aside")
            with pytest.raises(stepgauge.InputError, match="Put the old bundle back"):
                stepgauge.load_bundle(bundle)
            with (
                pytest.raises(stepgauge.InputError, match="already holds"),
                destination.staged_bundle(bundle, False, []),
            ):
                pass
        assert content(bundle) in (OLD | MINE, NEW | MINE)
        left.append(content(bundle)["policy.onnx"])
    assert min(left.count("old"), left.count("new")) > 5
    can_exchange = how == "exchange" and destination._exchange(old, new)
    assert left.count("set aside") == (0 if can_exchange else 1)
