"""Choosing a device, and waiting for it."""

from __future__ import annotations

import re
import sys

from stepgauge.base.errors import InputError


def choose_device(asked: str | None) -> str:
    """The torch device for a simulator that can use a GPU: "cpu" or "cuda:N"."""
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    index = _gpu_index(asked or ("cuda" if gpus else "cpu"))
    if index is None:
        return "cpu"
    if gpus == 0:
        reason = "no GPU is visible" if torch.version.cuda else "this torch is built for the CPU only"
        raise InputError(f"CUDA is not available: {reason}.", "Use --device cpu, or check `stepgauge doctor`.")
    if index >= gpus:
        raise InputError(f"There is no {asked}: CUDA sees {gpus}.", f"Use a device from cuda:0 to cuda:{gpus - 1}.")
    return f"cuda:{index}"


def named_device(asked: str | None) -> str:
    """ "cpu" or "cuda:N", for a program that must be told before torch is imported. It may not exist."""
    index = _gpu_index(asked or "cuda")
    return "cpu" if index is None else f"cuda:{index}"


def cpu_only(asked: str | None, simulator: str) -> str:
    """The device of a simulator that cannot use a GPU."""
    if asked is not None and _gpu_index(asked) is not None:
        raise InputError(f"{simulator} runs on the CPU, not on CUDA.", "Use --device cpu, or leave it out.")
    return "cpu"


def synchronize(device: str) -> None:
    """Wait for the work that torch and Warp have queued. Each keeps its own streams."""
    if device.startswith("cuda"):
        import torch

        torch.cuda.synchronize(device)
        if warp := sys.modules.get("warp"):
            warp.synchronize_device(device)


def _gpu_index(device: str) -> int | None:
    match = re.fullmatch(r"cpu|(cuda)(?::(\d+))?", device.strip().lower())
    if match is None:
        raise InputError(f"{device!r} is not a device.", "Use cpu, cuda or cuda:N.")
    return int(match.group(2) or 0) if match.group(1) else None
