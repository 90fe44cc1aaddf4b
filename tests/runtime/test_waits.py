"""GPU work is ordered by waits and events. The emulator runs nothing that is not waited for."""

import functools

import numpy as np
import pytest
from helpers import assert_same, build, encode, samples
from streams import Stream

import headrace.experimental.dynamic as ndd
from headrace import _native, fn
from headrace._device.cuda.device import open_gpu
from headrace._device.workspace import Workspace

pytestmark = pytest.mark.gpu

SIZE = 4096


def on_gpu(value):
    return ndd.tensor(np.full((1, SIZE), value, np.uint8), device="gpu")


def address(data):
    return data.__cuda_array_interface__["data"][0]


def test_a_batch_is_complete_when_it_is_handed_over():
    data = [np.arange(SIZE, dtype=np.int32)]
    assert_same(samples(build(lambda x: x + 1, data, device="gpu").run()[0]), [data[0] + 1])


def test_a_batch_that_ends_in_queued_copies_is_complete_too():
    data = list(np.arange(3 * SIZE, dtype=np.int32).reshape(3, -1))
    workspace = Workspace.standalone(open_gpu(0)).at(_native.Memory.DEVICE)
    batch = build(lambda x: x, data, device="gpu").run()[0]
    taken = type(batch)._wrap(workspace.take(batch._batch, [2, 0]))
    assert_same(samples(taken), [data[2], data[0]])


def test_a_dropped_batch_is_not_reused_under_the_work_that_is_queued_on_it():
    def graph():
        return fn.full(fn.external_source(lambda i: np.uint8([i])).gpu(), shape=[SIZE])

    pipe, stream, copies = build(graph, batch_size=1), Stream(), [on_gpu(99) for _ in range(12)]
    for copy in copies:
        batch = pipe.run()[0].as_tensor()
        stream.copy(address(copy), address(batch), SIZE)
        del batch
    stream.wait()
    assert [np.unique(copy.cpu()).tolist() for copy in copies] == [[n] for n in range(12)]


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_a_decoder_writes_to_a_dropped_batch_only_after_that_work(kind):
    """JPEG's first kernels go ahead of it, and WebP's pixels are copied straight into the batch."""
    files = [encode(np.full((8, 8, 3), 6 * n, np.uint8), kind) for n in range(40)]

    def graph(device):
        source = fn.external_source(lambda i: [np.frombuffer(files[i % 40], np.uint8)])
        return fn.decoders.image(source, device=device)

    pipe, oracle = (build(functools.partial(graph, d), batch_size=1) for d in ("mixed", "cpu"))
    stream, copies = Stream(), [on_gpu(99) for _ in files]
    for copy in copies:
        batch = pipe.run()[0].as_tensor()
        stream.copy(address(copy), address(batch), 8 * 8 * 3)
        del batch
    stream.wait()
    for copy in copies:
        assert_same([np.asarray(copy.cpu())[0, :192].reshape(8, 8, 3)], samples(oracle.run()[0]))


def test_an_eager_result_is_not_reused_under_the_work_that_is_queued_on_it():
    stream, copies = Stream(), [on_gpu(99) for _ in range(12)]
    for number, copy in enumerate(copies):
        result = on_gpu(number)
        stream.copy(address(copy), address(result), SIZE)
    stream.wait()
    assert [np.unique(copy.cpu()).tolist() for copy in copies] == [[n] for n in range(12)]


@pytest.mark.parametrize("way", ["feed_input", "eager"])
def test_data_is_read_after_the_work_on_the_stream_that_is_named(way):
    pipe = build(functools.partial(fn.external_source, name="x", device="gpu"), batch_size=1)
    stream, data, later = Stream(), on_gpu(1), on_gpu(2)
    stream.copy(address(data), address(later), SIZE)
    if way == "eager":
        with ndd.EvalContext(cuda_stream=stream.handle.value):
            read = (data + 0).cpu()
    else:
        pipe.feed_input("x", data, cuda_stream=stream.handle)
        read = samples(pipe.run()[0])
    assert np.unique(read).tolist() == [2]


def test_a_copy_to_an_address_follows_the_stream_that_is_named():
    stream, target, earlier = Stream(), on_gpu(1), on_gpu(2)
    batch = build(lambda x: x, [np.full(SIZE, 3, np.uint8)], device="gpu").run()[0]
    stream.copy(address(target), address(earlier), SIZE)
    batch.copy_to_external(address(target), stream.handle)
    stream.wait()
    assert np.unique(target.cpu()).tolist() == [3]
