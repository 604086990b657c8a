"""Devices, number types and seeds, as PyTorch's users spell them."""

import contextlib
import functools
import itertools
import random
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import cuda, ranks
from .arguments import choose, refuse, whole_number
from .errors import warn

float32, float16, bfloat16 = "float32", "float16", "bfloat16"
_seeds = itertools.count(secrets.randbits(48))


class Device(str):
    """`model.device`: "cpu" or "cuda:N"."""

    @property
    def type(self) -> str:
        return self.partition(":")[0]


@functools.cache
def _warn_of_no_gpu() -> None:
    warn(
        'there is no GPU, so "cuda" and fp16 change nothing. Burnish computes on the CPU: '
        "in bf16 if that is faster on it and the model was not loaded in float32, and else in fp32"
    )


def note_gpu_request() -> None:
    if not cuda.is_available():
        _warn_of_no_gpu()


def note_unmet_dtype(wanted: object, found: str) -> None:
    if str(wanted).removeprefix("torch.") in {float16, bfloat16} - {found}:
        note_gpu_request()


def device_key(owner: str, device_map: object) -> str:
    """A `device_map`, or the argument of `to`, as the key `device`."""
    place = device_map
    if isinstance(place, Mapping):
        if len(set(map(str, place.values()))) != 1:
            refuse(
                owner,
                "device_map",
                device_map,
                "A model lies on one device. mpirun gives each GPU a copy, and the command's "
                "model.mesh_shape shards it",
            )
        place = next(iter(place.values()))
    name = f"cuda:{place}" if isinstance(place, int) else str(place)
    if name.partition(":")[0] == "cuda":
        note_gpu_request()
        if name == "cuda:0" and ranks.get_world_size() > 1:  # in a script for one GPU, it means its own
            name = "cuda"
        return name if cuda.is_available() else "cpu"
    automatic = dict.fromkeys(["None", "auto", "sequential", "balanced", "balanced_low_0"], "auto")
    return str(choose(owner, "device_map", name, {"cpu": "cpu", "cuda": "cuda"} | automatic))


def precision_key(owner: str, dtype: Any, device: str) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    names = {
        "None": "auto",
        "auto": "auto",
        float32: "fp32",
        float16: "fp16",
        bfloat16: "bf16",
        "int8": "int8",
    }
    precision = str(choose(owner, "dtype", name, names))
    if precision in ("fp16", "bf16") and (device == "cpu" or not cuda.is_available()):
        return "auto"  # never the slow imitation of bf16
    if precision == "bf16" and not cuda.is_bf16_supported():
        warn(f"{cuda.get_device_name()} has no bfloat16, so its products are in float16")
        return "auto"
    return precision


def is_bfloat16_supported() -> bool:
    return cuda.is_bf16_supported()


def manual_seed(seed: int) -> None:
    """Makes the samples and the new adapters that follow repeatable."""
    global _seeds
    _seeds = itertools.count(random.Random(whole_number("manual_seed", "seed", seed, 0)).getrandbits(48))


def set_seed(seed: int, deterministic: bool = False) -> None:
    """The same, with Python's and NumPy's generators."""
    manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def next_seed() -> int:
    return next(_seeds)


class no_grad(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """Does nothing: only a trainer takes gradients."""


inference_mode = no_grad
