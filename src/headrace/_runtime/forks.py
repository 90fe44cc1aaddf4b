"""What a forked child cannot take over from its parent."""

import os

from headrace._cuda import device
from headrace.errors import DeviceError

_is_child = _parent_had_gpu = False


def _note_fork() -> None:
    global _is_child, _parent_had_gpu
    _is_child, _parent_had_gpu = True, bool(device._opened)


os.register_at_fork(after_in_child=_note_fork)


def is_child() -> bool:
    return _is_child


def lost_gpu(detail: str = "") -> DeviceError:
    return DeviceError(
        "CUDA was in use before this process was forked, and does not work in a forked "
        f"child{f' ({detail})' if detail else ''}.",
        'Start the process with the "spawn" method, or use the GPU only after the fork. With '
        "HEADRACE_DEVICE=cpu the child runs its pipelines on the CPU.",
    )


def check_gpu_is_usable() -> None:
    if _parent_had_gpu:
        raise lost_gpu()
