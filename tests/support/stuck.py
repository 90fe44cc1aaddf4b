"""Pipelines whose reads never return, and programs that use them: `stuck.py PROGRAM FOLDER`."""

import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from archives import write_tar
from interrupts import hear_ctrl_c
from servers import client_environment

from headrace import Pipeline, _native, fn
from headrace.plugin.base_iterator import _DaliBaseIterator


def pipeline(graph, **options):
    with Pipeline(**{"batch_size": 1, "num_threads": 2, **options}) as pipe:
        pipe.set_outputs(graph())
    return pipe


def stuck_at(folder, step, then=lambda x: x, **options):
    """The file of that step turns into a FIFO, whose opening waits for a writer."""
    files = [Path(folder, f"{i}.tar") for i in range(10)]
    for number, path in enumerate(files):
        write_tar(path, [("a.bin", bytes([number]) * 100_000)])
    pipe = pipeline(
        lambda: then(fn.readers.webdataset(paths=files, ext="bin", name="R")), **options
    )
    pipe.build()
    files[step].unlink()
    os.mkfifo(files[step])
    return pipe, files[step]


def silent_server():
    """It takes connections and never answers."""
    server = socket.create_server(("127.0.0.1", 0))
    return server, f"http://127.0.0.1:{server.getsockname()[1]}"


def use_only(address):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(client_environment(address))


def press_ctrl_c_soon(after=lambda: None):
    def press():
        _kept = after()
        time.sleep(0.3)
        print(time.monotonic(), flush=True)
        os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait()

    hear_ctrl_c()
    threading.Thread(target=press, daemon=True).start()


def run_and_close(folder):
    pipe, _ = stuck_at(folder, 0)
    press_ctrl_c_soon()
    try:
        pipe.run()
    finally:
        pipe.close()


def light_work_behind_a_read(folder):
    """Small work keeps the GIL, yet may be handed to the native thread, which is stuck."""

    def graph(x):
        x = fn.python_function(x, function=lambda x: time.sleep(0.1) or x[:9000].reshape(-1, 9))
        return fn.experimental.equalize(x)

    pipe, _ = stuck_at(folder, 1, graph, num_threads=1)
    press_ctrl_c_soon()
    pipe.run()
    pipe.run()


def iterate(folder):
    class Iterator(_DaliBaseIterator):
        __next__ = _DaliBaseIterator._get_outputs

    iterator = Iterator(stuck_at(folder, 2)[0], reader_name="R")
    press_ctrl_c_soon()
    list(iterator)


def build_from_a_silent_server(folder):
    server, address = silent_server()
    use_only(address)
    pipe = pipeline(lambda: fn.readers.webdataset(paths=f"{address}/{{0,1}}.tar", ext="jpg"))
    press_ctrl_c_soon(after=server.accept)
    pipe.build()


def save_to_a_silent_server(folder):
    server, address = silent_server()
    use_only(address)
    pipe = pipeline(fn.random.uniform)
    pipe.build()
    press_ctrl_c_soon(after=server.accept)
    pipe.checkpoint(filename="s3://bucket/state")


def _compiling(folder, work):
    """Its cache is empty, and it leaves with a status, for which C's destructors run."""
    os.environ["HEADRACE_CACHE_DIR"] = folder
    _started = _native.Gpu(0)
    press_ctrl_c_soon()
    try:
        work()
    except KeyboardInterrupt:
        sys.exit(130)


def compile_in_build(folder):
    _compiling(folder, pipeline(lambda: fn.random.uniform(device="gpu")).build)


def compile_in_an_eager_call(folder):
    import headrace.experimental.dynamic as ndd

    tensor = ndd.tensor([1, 2], device="gpu")
    _compiling(folder, lambda: tensor + 1)


def _stuck_in_a_function():
    begun = threading.Event()
    pipe = pipeline(lambda: fn.python_function(function=lambda: begun.set() or time.sleep(99)))
    pipe.schedule_run()
    begun.wait()
    return pipe


def close(folder):
    pipe = _stuck_in_a_function()
    press_ctrl_c_soon()
    pipe.close()


def exit_behind_a_function(folder):
    global kept
    kept = _stuck_in_a_function()
    press_ctrl_c_soon()


def exit_behind_a_read(folder):
    """The read returns while Python is taken apart, too late for its thread to go on."""
    global kept
    pipe, fifo = stuck_at(folder, 1)
    pipe.run()
    while not pipe._runner.started_executor.lanes.stall_location().file:
        time.sleep(0.01)

    class Late:
        def __del__(self, fifo=str(fifo), open=os.open, write=os.write, sleep=time.sleep):
            open(fifo, 1)
            sleep(0.2)
            write(1, b"survived")

    kept, sys.late = pipe, Late()


def exit_beside_threads(folder):
    """One thread outlasts the main one, and a daemon never stops."""

    def take(count):
        pipe = pipeline(lambda: fn.random.uniform(shape=50_000))
        for _ in range(count):
            pipe.run()
            time.sleep(0.002)
        print("done")

    threading.Thread(target=take, args=[10**9], daemon=True).start()
    threading.Thread(target=take, args=[50]).start()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
