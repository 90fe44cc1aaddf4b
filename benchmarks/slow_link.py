"""A relay on loopback that holds back every request, as a distant server would."""

import contextlib
import multiprocessing
import socket
import threading
import time


def _pump(source, target, delay):
    buffer = memoryview(bytearray(1 << 18))
    with contextlib.suppress(OSError):
        while count := source.recv_into(buffer):
            if delay:
                time.sleep(delay)
            target.sendall(buffer[:count])
        target.shutdown(socket.SHUT_WR)


def _serve(listener, port, delay):
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target, wait in ((client, server, delay), (server, client, 0)):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_pump, args=(source, target, wait), daemon=True).start()


@contextlib.contextmanager
def slow_link(port, delay, processes=3):
    """Gives the port to use in the place of `port`."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        start = multiprocessing.get_context("fork").Process
        relays = [start(target=_serve, args=(listener, port, delay)) for _ in range(processes)]
        for relay in relays:
            relay.start()
        try:
            yield listener.getsockname()[1]
        finally:
            for relay in relays:
                relay.kill()
