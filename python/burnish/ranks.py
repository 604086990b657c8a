"""A script under mpirun or srun. Every rank runs all of it, and the ranks meet in Burnish's calls.

Each meeting is one exchange, in which every rank names the call that it has come to. Scripts often keep a
call for one rank, as in `if rank == 0: model.save_pretrained(...)`. So where the names differ, a rank whose
call needs nobody else makes it alone, and the others wait for it to come to theirs.
"""

import atexit
import contextlib
import contextvars
import functools
import itertools
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, NamedTuple, TypeVar

from . import _native
from .errors import BurnishWarning, Cancelled, JobEnded, RunError

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")

_SECONDS_TO_JOIN = 1800  # ranks may prepare their data first
_SECONDS_TO_LOSE_A_RANK = 300
_SECONDS_TO_FAIL_ALIKE = 5
_END = "the end of the script"

_member: tuple[int, int] | None = None  # the process and the thread that have joined
_is_alone = contextvars.ContextVar("is_alone", default=False)


class _Arrival(NamedTuple):
    call: str
    can_go_alone: bool
    value: Any
    failure: str = ""  # in words; the value is then the error, pickled


@functools.cache
def _place() -> tuple[int, int]:
    return _native.find_place()


def get_rank() -> int:
    return _place()[0]


def get_world_size() -> int:
    return _place()[1]


def leads() -> bool:
    """Whether this process speaks for the job."""
    return _member is None or get_rank() == 0


def company() -> int:
    """The number of ranks that share the present call."""
    is_member = _member == (os.getpid(), threading.get_ident())
    return get_world_size() if is_member and not _is_alone.get() else 1


@contextlib.contextmanager
def alone(is_alone: bool = True) -> Iterator[None]:
    """For code that the other ranks may not run, such as a reward function."""
    before = _is_alone.set(is_alone or _is_alone.get())
    try:
        yield
    finally:
        _is_alone.reset(before)


def _gather(own: _Arrival) -> list[_Arrival]:
    try:
        return [pickle.loads(theirs) for theirs in _native.gather(pickle.dumps(own))]
    except Cancelled:
        raise JobEnded("a rank was told to stop") from None


def _meet(own: _Arrival) -> list[_Arrival] | None:
    """None if this rank is to make its call alone."""
    while True:
        arrivals = _gather(own)
        if all(one.call == own.call for one in arrivals):
            return arrivals
        first = next((one.call for one in arrivals if one.can_go_alone), None)
        if first == own.call:
            return None
        if first is None:
            message = _why_they_parted(arrivals)
            if leads():
                _native.end_job(1, message)
            raise JobEnded(message)


def _why_they_parted(arrivals: list[_Arrival]) -> str:
    for rank, one in enumerate(arrivals):
        if one.failure:
            return f"rank {rank}: {one.failure}"
    rank, other = next((rank, one) for rank, one in enumerate(arrivals) if one.call != arrivals[0].call)
    return (
        f"rank 0 has come to {arrivals[0].call}, and rank {rank} to {other.call}. Every rank must make a "
        "trainer, train and evaluate: move those calls out of any test of the rank"
    )


def _values(call: str, value: Any, can_go_alone: bool = False) -> list[Any] | None:
    """Each rank's. If one of them has failed, its error is raised on all."""
    arrivals = _meet(_Arrival(call, can_go_alone, value)) if company() > 1 else None
    if arrivals is None:
        return None
    for rank, one in enumerate(arrivals):
        if one.failure:
            try:
                error = pickle.loads(one.value)
            except Exception:  # not every exception can be rebuilt
                error = RunError(f"rank {rank}: {one.failure}")
            raise _echo(error)
    return [one.value for one in arrivals]


def _echo(error: BaseException) -> BaseException:
    """Marks an error whose traceback another rank shows."""
    vars(error)["_is_echo"] = True
    return error


def _share_failure(call: str, error: BaseException) -> None:
    """If the other ranks come soon, the job stays whole, and the script may catch the error on all of them.
    If not, they are waiting for this one inside the core, and only the job's end frees them."""
    failure = f"{type(error).__name__}: {error}"[:1000].encode(errors="replace").decode()
    try:
        pickled = pickle.dumps(error)
    except Exception:
        pickled = b""
    timer = threading.Timer(_SECONDS_TO_FAIL_ALIKE, _native.end_job, (1, failure))
    timer.start()
    try:
        arrivals = _meet(_Arrival(call, False, pickled, failure)) or []
    except JobEnded:
        return
    finally:
        timer.cancel()
    if any(one.failure == failure for one in arrivals[: get_rank()]):
        _echo(error)


def on_each(call: str, work: Callable[[], _Result]) -> list[_Result]:
    """Every rank does the work, and gets the results of all."""
    if company() == 1:
        return [work()]
    try:
        result = work()
    except BaseException as error:
        _share_failure(call, error)
        raise
    return _values(call, result) or []


def _on_one(call: str, rank: int, work: Callable[[], _Result]) -> _Result:
    def own_part() -> Any:
        with alone():
            return work() if get_rank() == rank else None

    result: _Result = on_each(call, own_part)[rank]
    return result


def on_leader(call: str, work: Callable[[], _Result]) -> _Result:
    """Rank 0 does the work, and all get its result."""
    return work() if company() == 1 else _on_one(call, 0, work)


def leaders(call: str, value: _Result) -> _Result:
    """Rank 0's value, if it has come to the same call; else this rank's own."""
    values: list[_Result] = _values(call, value, can_go_alone=True) or [value]
    return values[0]


def are_alike(call: str, subject: object = None) -> bool:
    """Whether there are other ranks, and all have come to this call with the same subject."""
    subjects = _values(call, subject, can_go_alone=True)
    return subjects is not None and all(one == subject for one in subjects)


def wait_for_saves() -> None:
    """Before reading a folder that rank 0 may still be writing by itself."""
    are_alike("loading")


def once(call: str, target: object, work: Callable[[], _Result]) -> _Result:
    """For writing. Of the ranks that have the same target, the first does the work while the others wait."""
    targets = _values(call, str(target), can_go_alone=True)
    if targets is not None:
        return _on_one(call, targets.index(str(target)), work)
    with alone():
        return work()


def divided(
    call: str, subject: object, items: Sequence[_Item], work: Callable[[int, Sequence[_Item]], list[_Result]]
) -> list[_Result]:
    """`work(first, part)` gives a result for each item of a part. Ranks that have the same subject take a
    part each. A rank that has another does all of its own items."""
    is_shared = are_alike(call, subject)
    rank, size = _place() if is_shared else (0, 1)
    first, end = (len(items) * place // size for place in (rank, rank + 1))

    def own_part() -> list[_Result]:
        with alone():
            return work(first, items[first:end]) if first < end else []

    return list(itertools.chain.from_iterable(on_each(call, own_part))) if is_shared else own_part()


def set_timeout(seconds: float) -> None:
    if company() > 1:
        _native.set_rank_timeout(seconds)


def join() -> None:
    """Under a launcher, the first call waits for the other ranks. From then on only rank 0 prints."""
    global _member
    if _member is not None or get_world_size() == 1:
        return
    _native.join_ranks(*_place(), _SECONDS_TO_JOIN)
    _member = (os.getpid(), threading.get_ident())
    set_timeout(_SECONDS_TO_LOSE_A_RANK)
    os.environ["BURNISH_RANK"] = str(get_rank())  # so that the processes that it starts are not ranks
    if not leads():
        sys.stdout.flush()
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
        warnings.simplefilter("ignore", BurnishWarning)
    sys.excepthook = functools.partial(_show_error, sys.excepthook)
    atexit.register(_leave, os.getpid())
    for number in (signal.SIGINT, signal.SIGTERM):
        is_usual = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
        if is_usual and threading.current_thread() is threading.main_thread():
            signal.signal(number, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    """No rank then waits for another, and rank 0 saves the run."""
    _native.end_job(128 + number, "")
    signal.signal(number, signal.SIG_IGN)  # a launcher repeats it
    raise SystemExit(128 + number)


def _show_error(
    show: Callable[..., object], kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Ranks that fail alike show one traceback. What has ended the job is told when they leave it."""
    if company() > 1:
        _share_failure(_END, error)
        _is_alone.set(True)
    if not isinstance(error, JobEnded) and "_is_echo" not in vars(error):
        show(kind, error, trace)


def _leave(process: int) -> None:
    if os.getpid() != process:
        return
    if not _is_alone.get():
        with contextlib.suppress(JobEnded):
            _meet(_Arrival(_END, False, None))
    _is_alone.set(True)
    _native.leave_ranks()
