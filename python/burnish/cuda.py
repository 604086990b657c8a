"""In place of the `torch.cuda` calls that notebooks make. Without a GPU, they describe the CPU."""

import dataclasses
import functools
import json
import os
from weakref import WeakKeyDictionary

from . import _native
from .errors import InputError

held_bytes: WeakKeyDictionary[object, int] = WeakKeyDictionary()  # by each model, between its jobs
_peak = 0  # of the steps of training


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    major: int = 0
    minor: int = 0
    multi_processor_count: int = 0


@functools.cache
def _gpus() -> list[DeviceProperties]:
    return [DeviceProperties(**gpu) for gpu in json.loads(_native.gpus())]


def note_memory(used_bytes: int) -> None:
    global _peak
    _peak = max(_peak, used_bytes)


def is_available() -> bool:
    return bool(_gpus())


def device_count() -> int:
    return len(_gpus())


def current_device() -> int:
    return 0


def get_device_properties(device: object = 0) -> DeviceProperties:
    if not _gpus():
        return DeviceProperties("CPU", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    number = str(device).rpartition(":")[2]
    index = int(number) if number.isdigit() else 0
    if index >= len(_gpus()):
        raise InputError(f"there is no GPU {index}. This machine has {len(_gpus())}")
    return _gpus()[index]


def get_device_name(device: object = 0) -> str:
    return get_device_properties(device).name


def get_device_capability(device: object = 0) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported() -> bool:
    return get_device_properties().major >= 8


def memory_reserved(device: object = None) -> int:
    """The models' weights on a GPU, or the whole process on the CPU."""
    return sum(held_bytes.values()) if _gpus() else _native.resident_memory()


def max_memory_reserved(device: object = None) -> int:
    return max(_peak, memory_reserved()) if _gpus() else _native.peak_resident_memory()


def mem_get_info(device: object = 0) -> tuple[int, int]:
    """Bytes that Burnish does not hold, and in all."""
    total = get_device_properties(device).total_memory
    return total - memory_reserved(), total


def reset_peak_memory_stats(device: object = None) -> None:
    global _peak
    _peak = 0
    _native.forget_peak_memory()


def empty_cache() -> None:
    _native.return_freed_memory()


def synchronize(device: object = None) -> None:
    """Every call of Burnish's has finished its work when it returns."""


memory_allocated = memory_reserved
max_memory_allocated = max_memory_reserved
