"""What `OpCounter` takes for a sync. The right answers are from the source of torch's CUDA kernels."""

import sys

import numpy as np
import pytest
import torch

from stepgauge.trace.ops import OpCounter

DEVICE = "cpu"  # As a task holds it: in a variable.


@torch.jit.script
def scripted(x: torch.Tensor) -> float:
    return x.max().item()


def assign(x, index, value):
    x[index] = value


CASES = {
    "x.sum().item()": ["item"],
    "1 if mask.any() else 0": ["item"],
    "float(x[0, 0])": ["item"],
    "x[ids[0]]": ["item"],
    "scripted(x)": ["item"],
    "x[mask]": ["boolean mask"],
    "assign(x, mask, x[:1].clone())": ["boolean mask"],
    "assign(x, mask, 0.0)": [],
    "assign(x, ids, 0.0)": ["assign a number"],
    "assign(x, (0, 0), 1.0)": ["assign a number"],
    "assign(x, slice(None), 0.0)": [],
    "assign(x, ids, x[ids])": [],
    "mask.nonzero()": ["nonzero"],
    "torch.where(mask)": ["nonzero"],
    "torch.where(mask[:, None], x, 0.0)": [],
    "torch.unique(ids)": ["unique"],
    "torch.equal(x, x)": ["equal"],
    "x.repeat_interleave(2)": [],
    "torch.repeat_interleave(ids)": ["repeat_interleave"],
    "torch.linalg.inv(x[:3] + torch.eye(3, device=DEVICE))": ["linalg"],
    "torch.nn.functional.one_hot(ids, 5)": [],
    "x.cpu()": ["cpu"],
    "x.detach().cpu().numpy()": ["cpu"],
    "x.cpu().sum().item()": ["cpu"],
    "x.cpu().to(DEVICE).sum().item()": ["cpu", "copy to device", "item"],
    "(x.cpu(), x.sum().item())": ["cpu", "item"],
    "x.to(DEVICE).to(torch.float64)": [],
    "x.tolist()": ["tolist"],
    "np.asarray(x)": ["numpy"],
    "f'{x.sum()}'": ["print"],
    "torch.rand(1).item()": [],
    "torch.rand(1, device=DEVICE).item()": ["item"],
    "torch.tensor([1.0, 2.0], device=DEVICE)": ["copy to device"],
    "torch.tensor([1.0, 2.0], device=DEVICE).sum().item()": ["copy to device", "item"],
    "torch.from_numpy(np.ones(2)).to(DEVICE)": ["copy to device"],
    "torch.ones(2).to(DEVICE, non_blocking=True)": [],
    "torch.as_tensor(x, device=DEVICE)": [],
    "x[:, [0, 2]]": ["list index"],
    "x[ids] * 2 + x[:, 0].sum()": [],
}


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_the_calls_that_would_wait_on_a_gpu(mode):
    found = {}
    for code in CASES:
        x = torch.arange(24.0).reshape(8, 3)
        names = {**globals(), "np": np, "x": x, "mask": x[:, 0] > 5, "ids": torch.tensor([1, 2])}
        with mode(), OpCounter() as counter:
            eval(code, names)
        found[code] = sorted(site.call for site, count in counter.sites("sync").items() for _ in range(count))
    assert found == {code: sorted(calls) for code, calls in CASES.items()}


def test_a_copy_to_the_cpu_by_name_is_told_from_a_copy_to_the_device():
    x = torch.ones(3)
    with OpCounter() as counter:
        x.to(DEVICE)
        line, host = sys._getframe().f_lineno, x.to("cpu")
        host.numpy()
    assert [(site.file, site.line, site.call) for site in counter.sites("sync")] == [(__file__, line, "cpu")]


def test_operations_are_counted_and_give_the_same_results():
    x = torch.ones(4, 3)
    with torch.inference_mode(), OpCounter() as counter:
        total = (x * 2 + 1).sum(dim=1)
    x + 1
    assert (counter.total("op"), total.tolist()) == (3, [9] * 4)


def test_only_a_loop_over_every_env_is_a_loop_and_it_is_charged_to_its_term():
    x, counter = torch.ones(16, 4), OpCounter(num_envs=16)

    def by_index():
        return [x[env].sum() for env in range(16)]

    def by_row():
        return [row.sum() for row in x]

    def over_joints():
        return [x[:, joint] + x[0, 0] for _ in range(8) for joint in range(4)]

    with counter:
        for term in (by_index, by_row, over_joints):
            counter.labelled(term, "reward", term.__name__)()
    assert {(site.term, site.line): count for site, count in counter.sites("loop").items()} == {
        (term.__name__, term.__code__.co_firstlineno + 1): 1 for term in (by_index, by_row)
    }
