"""The type in which a peer computes."""

from pathlib import Path

import torch


def peer_dtype(precision: str, device: str) -> torch.dtype:
    """`precision` is the name of a type, or `fastest` for the one that the device multiplies fastest."""
    if precision != "fastest":
        dtype: torch.dtype = getattr(torch, precision)
        return dtype
    if device == "cuda":
        # A T4 accepts bf16 too, but has no tensor cores for it.
        return torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16
    is_held_back = torch.backends.cpu.get_cpu_capability() == "AVX2"  # by ceilings.hold_peers_to
    has_bf16 = "bf16" in Path("/proc/cpuinfo").read_text() and not is_held_back
    return torch.bfloat16 if has_bf16 else torch.float32


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
