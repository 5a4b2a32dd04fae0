import pytest

from stepgauge.trace.ops import OpCounter
from support.bench_suite import BenchSuite


class TestCartpole(BenchSuite):
    task, simulator = "Mjlab-Cartpole-Balance", "mjlab"


@pytest.mark.parametrize(
    ("code", "syncs"),
    [
        ("to_torch(array).view(2, 2).copy_(x)", []),
        ("x.add_(to_torch(array).view(2, 2))", []),
        ("to_torch(array).sum().item()", ["item"]),
        ("to_torch(array).cpu().numpy()", ["cpu"]),
        ("array.numpy()", ["warp.array.numpy"]),
    ],
)
def test_a_warp_array_that_torch_borrows_is_on_the_device(code, syncs):
    import torch
    import warp

    names = {"to_torch": warp.to_torch, "array": warp.zeros(4, dtype=float, device="cpu"), "x": torch.ones(2, 2)}
    with OpCounter() as counter:
        eval(code, names)
    assert [site.call for site in counter.sites("sync")] == syncs
