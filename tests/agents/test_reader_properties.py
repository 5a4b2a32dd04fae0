"""The readers of ONNX files, TorchScript files and pickles, on made-up content and on damaged files."""

import io
import pickle
from contextlib import suppress
from itertools import pairwise

import numpy as np
import onnx
import pytest
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from onnx import helper, numpy_helper

from stepgauge.agents.loading import open_policy
from stepgauge.base.pickles import Unopened, read_pickle, read_torch
from support.properties import REFUSED, awkward_text, for_all, read_or_refused, trees

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, about TorchScript.

sizes = st.lists(st.integers(1, 5), min_size=2, max_size=4)
damage = st.tuples(st.integers(0, 10**6), st.integers(0, 7), st.booleans())
kinds = st.sampled_from(["f2", "f4", ">f8", "i1", "i8", "u2", "?"])
numbers = arrays.arrays(kinds, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
data = trees(
    st.none() | st.integers() | st.floats() | awkward_text | st.binary(max_size=4) | numbers | numbers.map(np.transpose)
)


def damaged(content, place, bit, is_cut):
    changed = bytearray(content)
    changed[place % len(changed)] ^= 1 << bit
    return bytes(changed[: place % len(changed)] if is_cut else changed)


def network(widths):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*pair) for pair in pairwise(widths)]
    return torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))


def as_onnx(model):
    """With a batch of one, as the exporters write it."""
    nodes, weights, last = [], [], "obs"
    for index, layer in enumerate(model[::2]):
        names = f"w{index}", f"b{index}"
        weights += map(numpy_helper.from_array, (layer.weight.detach().numpy(), layer.bias.detach().numpy()), names)
        nodes.append(helper.make_node("Gemm", [last, *names], [f"x{index}"], transB=1))
        last = "actions" if layer is model[-2] else f"y{index}"
        nodes.append(helper.make_node("Tanh", [f"x{index}"], [last]))
    ends = ("obs", model[0].in_features), ("actions", model[-2].out_features)
    inputs, outputs = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])] for name, size in ends)
    graph = helper.make_graph(nodes, "policy", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()


def as_torchscript(model):
    stream = io.BytesIO()
    torch.jit.save(torch.jit.script(model), stream)
    return stream.getvalue()


def actions(path, observations):
    return open_policy(path)(observations)


@pytest.mark.parametrize(("name", "export"), [("policy.onnx", as_onnx), ("policy.pt", as_torchscript)])
@for_all(sizes, st.integers(1, 6), examples=10)
def test_an_export_of_any_size_acts_as_its_network_on_any_batch(tmp_path, name, export, widths, num_envs):
    model = network(widths)
    (tmp_path / name).write_bytes(export(model))
    observations = torch.randn(num_envs, widths[0])
    torch.testing.assert_close(actions(tmp_path / name, observations), model(observations).detach())


@for_all(damage, examples=150)
def test_a_damaged_onnx_file_runs_or_is_refused_by_name(tmp_path, how):
    """The format has no checksum, so a changed weight cannot be noticed. A cut can."""
    (tmp_path / "policy.onnx").write_bytes(damaged(as_onnx(network([2, 2, 1])), *how))
    found = read_or_refused(actions, tmp_path / "policy.onnx", torch.ones(3, 2), naming="policy.onnx")
    assert found is REFUSED or (not how[2] and len(found) == 3)


@pytest.fixture(scope="module")
def scripted():
    model = network([2, 2, 1])
    return as_torchscript(model), model(torch.ones(3, 2)).detach()


@for_all(damage, examples=100)
def test_a_damaged_torchscript_file_acts_as_before_or_is_refused_by_name(tmp_path, scripted, how):
    (tmp_path / "policy.pt").write_bytes(damaged(scripted[0], *how))
    found = read_or_refused(actions, tmp_path / "policy.pt", torch.ones(3, 2), naming="policy.pt")
    if found is not REFUSED:
        assert not how[2]
        torch.testing.assert_close(found, scripted[1])


@for_all(data, st.integers(2, 5), examples=100)
def test_plain_data_and_arrays_read_back_from_any_protocol(content, protocol):
    np.testing.assert_equal(read_pickle(io.BytesIO(pickle.dumps(content, protocol))), content)


@for_all(numbers.filter(lambda array: array.dtype.isnative and array.dtype != "u2"), st.booleans(), examples=30)
def test_a_tensor_and_a_view_of_it_read_back_from_either_of_torch_s_formats(array, is_archive):
    tensor, stream = torch.from_numpy(array.copy()), io.BytesIO()
    content = {"whole": tensor, "view": tensor.flatten()[1::2]}
    torch.save(content, stream, _use_new_zipfile_serialization=is_archive)
    stream.seek(0)
    torch.testing.assert_close(read_torch(stream), content, rtol=0, atol=0, equal_nan=True)


CALLS = []


def record(*arguments):
    CALLS.append(arguments)


class Calling:
    def __reduce__(self):
        return record, (1,), {"state": 2}, iter([3]), iter([(4, 5)])


@for_all(st.integers(0, 5), damage, examples=150)
def test_no_pickle_calls_what_it_names_however_it_is_damaged(protocol, how):
    whole = pickle.dumps([Calling(), {"again": Calling()}], protocol)
    assert isinstance(read_pickle(io.BytesIO(whole))[0], Unopened)
    with suppress(Exception):
        read_pickle(io.BytesIO(damaged(whole, *how)))
    assert CALLS == []
