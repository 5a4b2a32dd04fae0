import numpy as np
import pytest
import yaml

from support.event_files import LFS_POINTER, flat, write_params


@pytest.fixture
def diff(cli, tmp_path):
    def diff(a, b, *flags):
        write_params(tmp_path / "logs/rsl_rl/ant/2026-01-01_00-00-00_a", **a)
        write_params(tmp_path / "logs/rsl_rl/ant/2026-01-02_00-00-00_b", **b)
        return cli("diff", "--run-a", "a", "--run-b", "b", *flags)

    return diff


def test_equal_values_in_other_spellings_are_no_change(diff):
    a = "lr: 1e-4\ndims: !!python/tuple [64, 64]\nclip: 1\nf: <function f at 0x7f01>\nflag: true\nnan: .nan"
    a += "\nq: ['1e-4']"
    b = "\ufeffnan: .NaN\r\nflag: TRUE\r\nlr: 0.0001\r\ndims: [64, 64.0]\r\nclip: 1.0\r\nf: <function f at 0x7f99>"
    b += "\r\nq: [0.0001]"
    assert "No differences." in diff({"agent": a}, {"agent": b}).out


def test_behaviour_comes_first_and_one_sided_subtrees_collapse(diff):
    push = {"func": "mdp:push", "params": {f"p{index}": index for index in range(40)}}
    a = {"seed": 1, "log_dir": "/a", "usd": "/home/a/go2/go2.usd", "map": "/x/y/flat.usd", "sim": {"dt": 0.01}}
    b = {"seed": 2, "log_dir": "/b", "usd": "/cluster/b/go2/go2.usd", "map": "/x/y/rough.usd", "sim": {"dt": 0.02}}
    runs = (
        {"env": {**a, "events": {"push": push}}, "agent": {"run_name": "a", "algorithm": {"gamma": 0.99, "flag": 1}}},
        {"env": {**b, "events": {"mass": push}}, "agent": {"run_name": "b", "algorithm": {"gamma": 0.9, "flag": True}}},
    )
    answer = diff(*runs, "--json").json
    assert [(change["key"], change["kind"]) for change in answer["changed"]] == [
        *((key, "behaviour") for key in ("env.map", "env.sim.dt", "agent.algorithm.gamma", "agent.algorithm.flag")),
        *(("env.seed", "seed"), ("env.log_dir", "path"), ("env.usd", "path"), ("agent.run_name", "name")),
    ]
    assert (answer["only_a"], answer["only_b"]) == (["env.events.push"], ["env.events.mass"])
    text = diff(*runs).out
    assert (
        text.index("env.sim.dt: 0.01 -> 0.02") < text.index("env.events.push: (41 settings)") < text.index("env.seed")
    )
    filtered = diff(*runs, "--contains", "GAMMA", "--contains", "p39", "--json").json
    assert filtered["changed"] == [{"key": "agent.algorithm.gamma", "a": 0.99, "b": 0.9, "kind": "behaviour"}]
    assert filtered["only_a"] == ["env.events.push.params.p39"]
    assert "No differing key contains 'gama'" in diff(*runs, "--contains", "gama").err


def test_where_a_converted_asset_is_put_is_no_behaviour(diff):
    a, b = ({"env": {"spawn": {"usd_dir": f"/tmp/usd_{n}", "usd_path": f"/robots/v{n}/arm.usd"}}} for n in (1, 2))
    kinds = {change["key"]: change["kind"] for change in diff(a, b, "--json").json["changed"]}
    assert kinds == {"env.spawn.usd_dir": "path", "env.spawn.usd_path": "behaviour"}


def test_long_values_are_shown_where_they_differ(diff):
    assert "99, 7] -> " in diff({"env": {"q": [*range(100), 7]}}, {"env": {"q": [*range(100), 8]}}).out


def test_reordered_observations_and_a_missing_file_are_warned_of(diff):
    terms = {"velocity": {"func": "v"}, "gravity": {"func": "g"}}
    a, b = ({"seed": 1, "observations": {"policy": order}} for order in (terms, dict(reversed(terms.items()))))
    warnings = diff({"env": a, "agent": {"seed": 1}}, {"env": b}, "--json").json["warnings"]
    assert "env.observations.policy are in another order" in warnings[0]
    assert "_b has no agent config" in warnings[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("env.yaml", LFS_POINTER, "LFS pointer"),
        ("env.yaml", b"", "is empty"),
        ("env.yaml", b"sim:\n  dt: 0.01\n  gravi", "line 4"),
        ("env.yaml", b"- 1", "holds no `key: value` settings"),
        ("env.pkl", b"\x80\x04", "never opened"),
    ],
)
def test_bad_configs_are_named(cli, tmp_path, name, content, message):
    (write_params(tmp_path / "bad") / "params" / name).write_bytes(content)
    assert message in cli("diff", "--run-a", "bad", "--run-b", "bad", expect=2).err


def test_a_real_pair(cli, samples):
    a, b = sorted(samples.glob("runs/isaaclab-pair/*/*/2025*"))
    answer = cli("diff", "--run-a", a, "--run-b", b / "params", "--json").json
    assert {"key": "env.robot.actuators.hip.friction", "a": None, "b": 7.0, "kind": "behaviour"} in answer["changed"]
    assert (answer["changed"][-1]["key"], answer["only_b"]) == (
        "agent.run_name",
        ["env.events.randomize_joint_parameters"],
    )


def test_the_runs_need_no_flags(cli, diff):
    flagged = diff({"agent": {"gamma": 0.9}}, {"agent": {"gamma": 0.5}}, "--json").json
    for words in (["a", "b"], ["a", "--run-b", "b"], ["b", "--run-a", "a"]):
        assert cli("diff", *words, "--json").json == flagged
    assert "two runs, and was given 3" in cli("diff", "a", "b", "--run-b", "b", expect=2).err


def test_arrays_are_shown_by_their_values(diff):
    a, b = ({"agent": {"gains": np.array([1.0, 2.0, last]), "same": np.float32([0.1])}} for last in (3.0, 4.0))
    b["agent"]["same"] = [0.1]
    text = diff(a, b).out
    assert "(1)\n  agent.gains: [1.0, 2.0, 3.0] -> [1.0, 2.0, 4.0]" in text


def test_every_kind_of_array_and_tensor_has_the_values_that_its_library_gives(diff):
    torch = pytest.importorskip("torch")
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(kind) for kind in ("f2", ">f8", "i1", "u4", "?", "U3", "O")]
    arrays += [np.asfortranarray(grid), np.array(2.5), np.zeros((0, 3))]
    kinds = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool)
    whole = torch.arange(6.0).reshape(2, 3)
    arrays += [*map(whole.to, kinds), whole.T, whole[1, 1:], whole[1, 2], whole[:, :1].expand(2, 4), torch.empty(0)]
    arrays.append(torch.nn.Parameter(whole / 2))
    answer = diff({"env": dict(enumerate(arrays))}, {"env": flat(range(len(arrays)), "x")}, "--json").json
    assert [change["a"] for change in answer["changed"]] == [array.tolist() for array in arrays]


def test_an_array_that_is_cut_or_claims_to_be_huge_is_compared_as_it_is_written(diff):
    text = yaml.dump({"gains": np.array([1.0, 2.0, 3.0])})
    for bad in (text.replace("AAAAAAAAAhA", "AAA"), text.replace("    - 3\n  - !!", "    - 99999999999\n  - !!")):
        assert bad != text
        assert "__tag__" in diff({"env": text}, {"env": bad}, "--json").json["changed"][0]["b"]


def test_every_yaml_file_in_params_is_compared(diff):
    a = {"env": {"dt": 1}, "deploy": {"stiffness": [20, 20]}, "joints": ["hip", "knee"], "notes": "a: [1"}
    b = {"env": {"dt": 1}, "deploy": {"stiffness": [20, 25]}, "joints": ["knee", "hip"], "amp": {"clip": "walk"}}
    answer = diff(a, {**b, "notes": "a: [1]"}, "--json").json
    assert ([change["key"] for change in answer["changed"]], answer["only_b"]) == (
        ["deploy.stiffness", "joints"],
        ["amp"],
    )
    assert "notes.yaml, line" in answer["warnings"][0]
