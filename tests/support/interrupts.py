"""Ctrl-C in tests: as a signal, or raised in turn at each place of a call where it could land."""

import contextlib
import dis
import functools
import gc
import os
import signal
import sys
import threading

import headrace

_PACKAGE = os.path.dirname(headrace.__file__)
# Python runs signal handlers when a function starts, and after these.
_CHECKING = {"CALL", "CALL_KW", "CALL_FUNCTION_EX", "JUMP_BACKWARD"}


def hear_ctrl_c():
    """From now on SIGINT raises KeyboardInterrupt. Gives the former handler.

    A background job ignores the signal, and Python drops a KeyboardInterrupt that meets the
    finalizer of earlier garbage.
    """
    gc.disable()
    return signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def hearing_ctrl_c():
    """For a block that sends SIGINT to the tests' own process. It must leave the handler alone."""
    former = hear_ctrl_c()
    try:
        yield
    finally:
        gc.enable()
        latest = signal.signal(signal.SIGINT, former)
    assert latest is signal.default_int_handler


@functools.cache
def _instructions(code):
    return {each.offset: each.opname for each in dis.get_instructions(code)}


class CtrlC:
    """Interrupts the first call that reaches its `at`-th place, in Headrace or in what that calls.

    The places are the start of each function, and the end of each call and of each loop's round.
    """

    def __init__(self, at):
        self.left, self.has_come = at, False

    def __call__(self, call):
        """Gives the call's result. After the interrupt it calls again, as a user would."""
        if not self.has_come:
            gc.disable()  # or it might land in an earlier pipeline's finalizer
            sys.settrace(self._enter)
            try:
                return call()
            except KeyboardInterrupt:
                assert self.has_come
            finally:
                sys.settrace(None)
                gc.enable()
        return call()

    def _count(self):
        self.left -= 1
        if self.left == -1:
            self.has_come = True
            raise KeyboardInterrupt

    def _enter(self, frame, event, argument):
        if not self._is_ours(frame):
            return None
        frame.f_trace_opcodes, previous = True, None
        names = _instructions(frame.f_code)

        def step(frame, event, argument):
            nonlocal previous
            if event == "opcode":
                before, previous = previous, names.get(frame.f_lasti)
                # The handler of a call's `try` may end with the call, before the next instruction.
                if before in _CHECKING and previous not in ("RETURN_VALUE", "PUSH_EXC_INFO"):
                    self._count()
            return step

        if not frame.f_code.co_flags & 0x20:  # a generator may be resumed by its finalizer
            self._count()
        return step

    @staticmethod
    def _is_ours(frame):
        """Finalizers swallow it, Thread.start does not survive it, and a source is the user's."""
        while frame:
            code = frame.f_code
            if code.co_filename.startswith(_PACKAGE):
                return code.co_name != "__del__"
            is_users = code.co_filename.startswith(os.path.dirname(os.path.dirname(__file__)))
            if (
                is_users
                or "weakref" in code.co_filename
                or "gc_callback" in code.co_name
                or code is threading.Thread.start.__code__
            ):
                return False
            frame = frame.f_back
        return False


def at_every_place(check, stride=1):
    """Calls `check(ctrl_c)` until the interrupt no longer comes. Gives the number of places."""
    at = 0
    while True:
        check(ctrl_c := CtrlC(at))
        if not ctrl_c.has_come:
            return at
        at += stride
