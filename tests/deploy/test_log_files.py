"""A log reads alike however it was saved, or is refused with the cause."""

import shutil

import numpy as np
import pytest

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.deploy.bundle import load_bundle
from stepgauge.deploy.logs import read_log


def table(log, title="{}_{}".format, number=repr):
    columns = {name: values.reshape(len(values), -1) for name, values in log.items()}
    header = [
        name if name == "time" else title(name, at) for name, one in columns.items() for at in range(one.shape[1])
    ]
    return [header, *([number(value) for value in row] for row in np.hstack(list(columns.values())).tolist())]


def text(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


FORMS = {
    "semicolons and decimal commas": lambda log: text(table(log), ";").replace(".", ","),
    "tabs": lambda log: text(table(log), "\t"),
    "numpy's savetxt": lambda log: "# " + text(table(log), " "),
    "another order": lambda log: text([row[::-1] for row in table(log)]),
    "capitals and brackets": lambda log: text(table(log, lambda name, at: f"{name.upper()}[{at}]")),
    "counted from one": lambda log: text(table(log, lambda name, at: f"{name.replace('observations', 'obs')}{at + 1}")),
    "a title": lambda log: "Actions of run 7, time in seconds\n\n" + text(table(log)),
    "extra columns": lambda log: text(
        [["note" if not at else '"a, b"', *row, ""] for at, row in enumerate(table(log))]
    ),
    "units": lambda log: text(table(log, lambda name, at: f"{name} {at} (SI)")).replace("time", "Time (s)"),
    "Windows": lambda log: "\ufeff" + text(table(log)).replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_alike(walker, own_run, tmp_path, form):
    (tmp_path / "log.csv").write_bytes(FORMS[form](own_run).encode())
    columns = read_log(tmp_path / "log.csv", load_bundle(walker)).signals
    for name, values in own_run.items():
        np.testing.assert_array_equal(columns[name], values.reshape(50, -1).astype(columns[name].dtype))


def test_columns_may_be_named_after_joints_and_axes_in_any_order(walker, own_run, tmp_path):
    bundle = load_bundle(walker)
    labels = {"joint_pos": bundle.manifest.joint_names, "base_quat": "wxyz"}
    rows = table(own_run, lambda name, at: f"{name}.{labels[name][at] if name in labels else at}")
    rows[0][0] = "time (ms)"
    (tmp_path / "log.csv").write_text(text([row[::-1] for row in rows]))
    log = read_log(tmp_path / "log.csv", bundle)
    assert (log.units, log.by_name) == ({"time": "ms"}, True)
    for name in ("joint_pos", "base_quat", "time"):
        np.testing.assert_allclose(log.signals[name], own_run[name].reshape(50, -1), rtol=1e-7)


@pytest.mark.parametrize("number", ["{:.3f}", "{:.6f}", "{:.4g}", "{:g}"])
def test_few_digits_are_no_mismatch_and_hide_no_mistake(walker, own_run, tmp_path, number):
    for shift, kinds in ((0, []), (0.05, ["default_pose"])):
        log = {**own_run, "joint_targets": own_run["joint_targets"] + shift}
        del log["joint_torques"]
        (tmp_path / "log.csv").write_text(text(table(log, number=number.format)))
        assert [one.kind for one in stepgauge.verify(walker, log=tmp_path / "log.csv").findings] == kinds


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole.replace("actions_3,", "other,"), "has no column actions_3"),
        (lambda whole: whole.replace("actions_3,", "Actions[2],"), r"ambiguous: columns \d+ and \d+ are 'actions_2'"),
        (lambda whole: whole.replace("joint_torques_7", "actions_8"), "has the column 'actions_8'"),
        (lambda whole: whole.replace("\n0.02,", "\nn/a,"), "line 3: time is 'n/a'"),
        (lambda whole: whole.replace("\n0.02,", "\n#N/A,"), "line 3: time is '#N/A'"),
        (lambda whole: whole.replace("\n", ",48\n").replace("\n0.02,", "\n"), r"line 3: there are \d+ cells under"),
        (lambda whole: whole.replace("\n0.02,", "\n,"), "line 3: time is empty"),
        (lambda whole: whole.replace(".", ","), "decimal commas"),
        (lambda whole: whole.partition("\n")[2], "no column of observations"),
        (lambda whole: whole.partition("\n")[0], "has no rows"),
        (lambda whole: "", "no column of observations"),
    ],
)
def test_the_cause_is_named(walker, own_run, tmp_path, damage, message):
    (tmp_path / "log.csv").write_text(damage(text(table(own_run))))
    with pytest.raises(InputError, match=message):
        stepgauge.verify(walker, log=tmp_path / "log.csv")


def test_a_last_line_that_was_cut_short_is_left_out(walker, own_run, tmp_path):
    (tmp_path / "log.csv").write_text(text(table(own_run))[:-200])
    found = stepgauge.verify(walker, log=tmp_path / "log.csv")
    assert (found.verdict, "49 steps" in found.checked[0], "cut short" in found.warnings[0]) == ("match", True, True)


def test_arrays_must_fit_and_pickles_stay_shut(own_run, check):
    class Bomb:
        def __reduce__(self):
            return pytest.fail, ("The pickle was opened.",)

    assert check({**own_run, "notes": np.array([Bomb()]), "actions": own_run["actions"][:, None]}).verdict == "match"
    with pytest.raises(InputError, match=r"actions has the shape \(50, 7\)"):
        check({**own_run, "actions": own_run["actions"][:, 1:]})
    with pytest.raises(InputError, match="actions has 49"):
        check({**own_run, "actions": own_run["actions"][1:]})


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("policy.onnx", lambda data: data[:-1] + b"x", "SHA-256 differs"),
        ("reference.npz", lambda data: data[:999], "cut short"),
        ("policy.yaml", lambda data: data[: data.index(b"\nrobot:")], "cut short or damaged"),
        ("policy.yaml", lambda data: data.replace(b"\nversion: 2", b"\nversion: 3"), "Upgrade"),
        ("policy.yaml", lambda data: data.replace(b"size: 24", b"size: 21"), "does not fit reference.npz"),
    ],
)
def test_a_damaged_bundle_is_refused(walker, tmp_path, name, damage, message):
    copy = shutil.copytree(walker, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        stepgauge.verify(copy)
