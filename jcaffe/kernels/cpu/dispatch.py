"""Emits the function that XLA calls for every kernel. It checks XLA's structures, and shares tasks among threads.

Each thread starts on a contiguous share of the tasks, so that it mostly reads what it wrote in the layer before, and
then takes over what the others have left. The calling thread works too, so a busy pool can never deadlock it.

To wake a thread takes longer than a small layer does. So a worker that has finished waits a moment at a mailbox, where
the next kernel can hand it a job, before it returns to XLA's pool.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from jcaffe.kernels.cpu import ffi, linker, tuning
from jcaffe.kernels.cpu.emitter import BOOL, INT, INT32, POINTER, VOID, Code, Pointer, Type, Value
from jcaffe.kernels.cpu.processor import Processor

TASK = (INT, INT, POINTER, POINTER)
"""The arguments of a kernel's function: the task, the thread, the settings, and the addresses of the buffers."""

HEADER = 2
"""The settings begin with the numbers of tasks and of threads."""

# A job is an array of words on the heap, as a worker may start after the call has returned. Each counter has a cache
# line of its own. After them come a line for each thread, and then the buffers' addresses.
_LINE = 16
_FUNCTION, _SETTINGS, _TASKS, _THREADS = range(4)
_OWNERS, _FINISHED, _LINES = _LINE, 2 * _LINE, 3 * _LINE
_NEXT_TASK, _JOB, _THREAD = range(3)  # in a thread's line, whose address is what its worker is handed
_ABSENT, _WAITING = 0, 1  # what a mailbox holds, unless it is such an address
_HUGE_PAGE, _MADV_HUGEPAGE = 2**21, 14


@functools.cache
def library(processor: Processor) -> linker.Library:
    """Returns the function of a call frame and of a kernel's function, which gives XLA an error or null."""
    return linker.build("dispatch", processor, _define)


class _Structure:
    """Reads and writes the fields of one of XLA's structures by name. Pointers are read as integers."""

    def __init__(self, start: Value, layout: Any) -> None:
        self.start = (start if isinstance(start, Pointer) else start.pointer()).of(Type("i8"))
        self._layout = layout

    def __getitem__(self, name: str) -> Any:
        kind = dict(self._layout._fields_)[name]
        return _Structure(self._field(name), kind) if issubclass(kind, ctypes.Structure) else self._field(name)[0]

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            self._field(name)[0] = value

    def is_too_small(self) -> Value:
        return self["struct_size"] < ffi.size(self._layout)

    def _field(self, name: str) -> Pointer:
        field = getattr(self._layout, name)
        return (self.start + field.offset).of(INT32 if field.size == 4 else INT)


def _request(code: Code, layout: Any, /, **values: Any) -> Pointer:
    request = _Structure(code.stack(INT, ctypes.sizeof(layout) // 8), layout)
    request.set(struct_size=ffi.size(layout), extension=0, **values)
    return request.start


def _define(code: Code, name: str) -> None:
    mailboxes = code.shared("mailboxes", tuning.MOST_THREADS * _LINE)
    with code.function("work", INT, POINTER, INT, exported=False) as (job, thread):
        code.give(_work(code, job.of(INT), thread))
    with code.function("worker", VOID, INT, exported=False) as (line,):
        _serve(code, line, mailboxes)

    with code.function(name, POINTER, POINTER, POINTER) as (start, function):
        frame = _Structure(start, ffi.CallFrame)
        api = _Structure(frame["api"], ffi.Api)
        _answer_about_version(code, frame)
        _check(code, frame, api)
        job = _make_job(code, frame, function)
        worker = code.declare("worker", VOID, INT)
        for thread in code.range(1, job[_THREADS]):
            line = (job + (_LINES + thread * _LINE)).address
            with code.when(~(mailboxes + thread * _LINE).replace_atomically(_WAITING, line)):
                request = _request(code, ffi.ScheduleRequest, context=frame["context"], function=worker, argument=line)
                # It fails only if XLA has no pool. This thread then does all the tasks.
                with code.when(code.call(api["schedule"].pointer(), INT, request) > 0):
                    (job + _OWNERS).add_atomically(-1)
        (job + _FINISHED).add_atomically(code.call("work", INT, job, 0))
        _spin(code, lambda: (job + _FINISHED).load_atomically() < job[_TASKS])
        _release(code, job)
        code.give(code.value(None))


def _answer_about_version(code: Code, frame: _Structure) -> None:
    """Tells XLA which version of its interface we were written for. It asks once, in a call with no buffers."""
    extension = _Structure(frame["extension"], ffi.MetadataExtension)
    with code.when(extension.start.exists), code.when(extension["type"].equals(ffi.METADATA_EXTENSION)):
        metadata = _Structure(extension["metadata"], ffi.Metadata)
        with code.when(~metadata.is_too_small()):
            version = {"major": ffi.MAJOR_VERSION, "minor": ffi.MINOR_VERSION}
            metadata["version"].set(struct_size=ffi.size(ffi.Version), extension=0, **version)
            metadata.set(traits=0)
        code.give(code.value(None))


def _check(code: Code, frame: _Structure, api: _Structure) -> None:
    """Gives XLA an error unless its structures are as we expect. Each check vouches for the next one's offsets."""
    message = code.text("The CPU kernels of jcaffe do not know this version of XLA. Compile with kernels='plain'.")
    error = _request(code, ffi.ErrorRequest, message=message, code=ffi.FAILED_PRECONDITION)
    for fails in (
        lambda: frame.is_too_small() | api.is_too_small() | ~api["version"]["major"].equals(ffi.MAJOR_VERSION),
        lambda: ~frame["operands"]["struct_size"].equals(ffi.size(ffi.Buffers)),
        lambda: ~frame["results"]["struct_size"].equals(ffi.size(ffi.Buffers)),
        lambda: frame["attributes"].is_too_small() | _buffer(frame["results"], 0).is_too_small(),
    ):
        with code.when(fails()):
            code.give(code.call(api["create_error"].pointer(), POINTER, error))


def _buffer(buffers: _Structure, index: Any) -> _Structure:
    return _Structure(buffers["items"].pointer(INT)[index], ffi.Buffer)


def _make_job(code: Code, frame: _Structure, function: Pointer) -> Pointer:
    settings = _Structure(frame["attributes"]["items"].pointer(INT)[0], ffi.ArrayAttribute)["data"].pointer(INT)
    tasks, threads, operands, results = settings[0], settings[1], frame["operands"], frame["results"]
    words = _LINES + threads * _LINE + operands["count"] + results["count"]
    job = Pointer(code.call("malloc", POINTER, 8 * words), INT)
    job[_FUNCTION], job[_SETTINGS], job[_TASKS], job[_THREADS] = function, settings, tasks, threads
    job[_OWNERS], job[_FINISHED] = threads, 0
    for thread in code.range(threads):
        line = job + (_LINES + thread * _LINE)
        line[_NEXT_TASK], line[_JOB], line[_THREAD] = thread * tasks // threads, job, thread
    addresses = job + (_LINES + threads * _LINE)
    for i in code.range(operands["count"]):
        addresses[i] = _buffer(operands, i)["data"]
    for i in code.range(results["count"]):
        addresses[operands["count"] + i] = _buffer(results, i)["data"]
        if "linux" in code.processor.triple:
            _ask_for_huge_pages(code, _buffer(results, i))
    return job


def _ask_for_huge_pages(code: Code, buffer: _Structure) -> None:
    """Asks for huge pages for a large result, as NumPy does. XLA allocates at each call, so that saves page faults."""
    size = code.variable(4)
    for axis in code.range(buffer["rank"]):
        size.value *= buffer["dimensions"].pointer(INT)[axis]
    with code.when(size.value >= tuning.HUGE_PAGE_BYTES):
        start, end = buffer["data"] & -_HUGE_PAGE, (buffer["data"] + size.value + (_HUGE_PAGE - 1)) & -_HUGE_PAGE
        code.call("madvise", INT32, start, end - start, code.value(_MADV_HUGEPAGE, INT32))


def _serve(code: Code, first: Value, mailboxes: Pointer) -> None:
    """Works on a job, and on those that come to this thread's mailbox soon after."""
    line, thread = code.variable(first), first.pointer(INT)[_THREAD]
    mailbox = mailboxes + thread * _LINE
    with code.loop(lambda: line.value > _WAITING):
        job = line.value.pointer(INT)[_JOB].pointer(INT)
        finished = code.call("work", INT, job, thread)
        waits = mailbox.replace_atomically(_ABSENT, _WAITING)  # before the caller can go on to its next kernel
        (job + _FINISHED).add_atomically(finished)
        _release(code, job)
        line.value = _ABSENT
        with code.when(waits):
            start = _nanoseconds(code)
            _spin(
                code,
                lambda: mailbox.load_atomically().equals(_WAITING),
                lambda: (_nanoseconds(code) - start).within(tuning.WAIT),
            )
            with code.when(~mailbox.replace_atomically(_WAITING, _ABSENT)):
                line.value = mailbox.load_atomically()
                mailbox.replace_atomically(line.value, _ABSENT)


def _nanoseconds(code: Code) -> Value:
    time = code.stack(INT, 2)
    code.call("clock_gettime", INT32, code.value(0, INT32), time)
    return time[0] * 10**9 + time[1]


def _work(code: Code, job: Pointer, thread: Value) -> Value:
    """Does tasks until none is left, and returns how many."""
    tasks, threads, finished = job[_TASKS], job[_THREADS], code.variable(0)
    function, settings, addresses = job[_FUNCTION].pointer(), job[_SETTINGS].pointer(), job + (_LINES + threads * _LINE)
    for turn in code.range(threads):
        share = (thread + turn) % threads
        counter, end = job + (_LINES + share * _LINE), (share + 1) * tasks // threads
        task = code.variable(counter.add_atomically(1))
        with code.loop(lambda: task.value < end):
            code.call(function, VOID, task.value, thread, settings, addresses)
            finished.value += 1
            task.value = counter.add_atomically(1)
    return finished.value


def _spin(code: Code, condition: Callable[[], Value], is_patient: Callable[[], Value] | None = None) -> None:
    """Waits while the condition holds. Now and then it yields, in case another thread lacks a core, and may give up."""
    spins, goes_on = code.variable(0), code.variable(code.value(1, BOOL))
    with code.loop(lambda: condition() & goes_on.value):
        spins.value += 1
        if code.processor.is_x86:
            code.call("llvm.x86.sse2.pause", VOID)
        with code.when((spins.value % tuning.SPINS).equals(0)):
            code.call("sched_yield", INT32)
            if is_patient:
                goes_on.value = is_patient()


def _release(code: Code, job: Pointer) -> None:
    with code.when((job + _OWNERS).add_atomically(-1).equals(1)):
        code.call("free", VOID, job)
