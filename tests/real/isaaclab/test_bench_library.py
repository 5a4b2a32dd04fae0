"""One program against Isaac Lab's benchmark classes and against ours."""

import json
import re
import subprocess
import sys
from pathlib import Path

from support.benchmarks import strict


def run(source, folder):
    """Every value in the files, by benchmark, the file's name less its stamp, and the path within the file."""
    folder.mkdir()
    (folder / "program.py").write_text(source)
    printed = subprocess.check_output([sys.executable, "program.py", "out"], cwd=folder, text=True)
    return {
        (label, re.sub(r"_\d{4}-[\d_-]+_[0-9a-f]{8}", "", Path(path).name), *key): value
        for label, paths in json.loads(printed.splitlines()[-1]).items()
        for path in paths
        for key, value in leaves(strict(folder / path))
    }


def leaves(node, path=()):
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = {item.get("name", item.get("phase_name")): item for item in node}
    if isinstance(node, dict):
        for key, item in node.items():
            yield from leaves(item, (*path, key))
    else:
        yield path, node


def test_every_key_of_isaac_labs_files_is_in_ours(fixtures, tmp_path):
    source = (fixtures / "bench/isaaclab_program.py").read_text()
    theirs = run(source, tmp_path / "theirs")
    ours = run(source.replace("from isaaclab.benchmark import", "from stepgauge import"), tmp_path / "ours")

    # Its git details are those of wherever Isaac Lab is installed, and ours are the working folder's.
    theirs = {key: value for key, value in theirs.items() if not any(part.split()[-1] == "dev" for part in key)}
    assert [key for key in theirs if key not in ours] == []
    assert {key: (value, ours[key]) for key, value in theirs.items() if type(value) is not type(ours[key])} == {}

    def is_fixed(key):
        return key[-1] in ("name", "unit", "type") or re.search(r"own |_version|task|num_", " ".join(key[2:]))

    fixed = [key for key in theirs if is_fixed(key)]
    assert ("Walk osmo", "walk_own second.json", "own fps") in fixed
    assert {key: (theirs[key], ours[key]) for key in fixed if theirs[key] != ours[key]} == {}
