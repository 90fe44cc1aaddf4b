"""Eager mode's operators, containers and settings."""

import copy
import inspect
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pytest
import torch
from helpers import assert_same, build, picture, pillow_decode, run, samples, shell
from interrupts import hearing_ctrl_c
from operator_calls import CALLS, feed_and_run, pipeline

import headrace
import headrace.experimental.dynamic as ndd
from headrace import _native, fn, types
from headrace._graph.operator import OPERATORS, Seeded
from headrace._storage.file_table import FileTable
from headrace.errors import ArgumentError, ArgumentTypeError, DeviceError, HeadraceWarning

IMAGE = picture(6, 7)
DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
RAGGED = [np.arange(3), np.arange(4)]


def arrays(batch):
    return [np.asarray(tensor) for tensor in batch.cpu()]


def assert_holds(tensor, expected):
    assert_same([np.asarray(tensor.cpu())], [np.asarray(expected)])


@pytest.mark.parametrize("call", [c for c in CALLS if c.name != "constant"], ids=attrgetter("name"))
def test_every_operator_gives_what_it_gives_in_a_pipeline(call, device):
    definition, arguments = OPERATORS[call.name], dict(call.arguments, batch_size=3)
    inputs = [ndd.batch(each, layout=layout) for each, layout in call.inputs]
    if issubclass(definition, Seeded):
        arguments["rng"] = ndd.random.RNG(5)
    if device == "gpu" and len(definition.devices) > 1:
        arguments["device"] = "gpu"
    pipe = pipeline(lambda nodes: call.apply("cpu", nodes), call.inputs)
    for _ in range(2):
        results = attrgetter(call.name)(ndd)(*inputs, **arguments)
        results = results if isinstance(results, tuple) else [results]
        for result, expected in zip(results, feed_and_run(pipe, call.inputs), strict=True):
            assert (result.layout or "") == expected.layout()
            assert_same(arrays(result), samples(expected))


def test_a_tensor_is_a_sample_for_all(device):
    image = ndd.tensor(IMAGE, layout="HWC", device=device)
    flipped = ndd.flip(image, horizontal=ndd.tensor(1))
    assert (type(flipped), flipped.layout, flipped.device) == (ndd.Tensor, "HWC", image.device)
    assert_holds(flipped, IMAGE[:, ::-1])
    assert_same(arrays(ndd.flip(image, horizontal=ndd.batch([0, 1]))), [IMAGE, IMAGE[:, ::-1]])
    assert_same(arrays(ndd.copy(IMAGE, batch_size=2, device=device)), [IMAGE] * 2)
    resized, sizes = ndd.resize(image, size=ndd.tensor([3, 4]), save_attrs=True)
    assert (resized.shape, sizes.cpu().tolist()) == ((3, 4, 3), [6, 7])
    assert ndd.transpose(image, perm=ndd.tensor([2, 0, 1])).layout == "CHW"
    with pytest.raises(ArgumentError, match=r"must agree, but are \[2, 3\]"):
        ndd.flip(image, horizontal=ndd.batch([0, 1]), batch_size=3)


def test_arithmetic_has_a_pipelines_types_and_values(device):
    def formula(x, math):
        return (math.sqrt(x * 2 + 1) > 9) | (-(x // 3) % 5 == 0), math.clamp(x - 0.5, lo=3, hi=99)

    pipe = build(lambda x: formula(x, headrace.math), [IMAGE, IMAGE[1:]])
    results = formula(ndd.batch([IMAGE, IMAGE[1:]], device=device), ndd.math)
    for result, expected in zip(results, pipe.run(), strict=True):
        assert_same(arrays(result), samples(expected))
    x = ndd.tensor(IMAGE, device=device)
    # One line, so that only the operand tells the plans apart.
    found = [(x * factor).dtype for factor in (1, 1.0, True, np.int64(1), [1, 2, 3])]
    assert found == [ndd.int32, ndd.float32, ndd.uint8, ndd.int64, ndd.int32]
    assert_holds(np.float32([1, 2, 3]) - x, np.float32([1, 2, 3]) - IMAGE)


def test_a_changed_argument_is_seen():
    size = [2, 3]
    for size[0] in (2, 4):
        assert ndd.resize(IMAGE, size=size).shape == (*size, 3)


def test_making_tensors():
    kinds = [ndd.tensor(x).dtype for x in ([1, 2], 1.5, True, 2**40, np.ones(1), b"ab")]
    assert kinds == [ndd.int32, ndd.float32, ndd.bool, ndd.int64, ndd.float64, ndd.uint8]
    assert_holds(ndd.tensor(np.array([1.5, 300, -2]), ndd.uint8), np.uint8([2, 255, 0]))
    assert ndd.tensor(0.1, dtype=ndd.float64).item() == 0.1
    assert_holds(ndd.as_tensor(ndd.batch(RAGGED), pad=True), [[0, 1, 2, 0], [0, 1, 2, 3]])
    assert ndd.as_tensor(ndd.batch(DATA, layout="HW")).layout == "NHW"
    assert_same(arrays(ndd.batch([[1], [2.5, 3]])), [np.float32([1]), np.float32([2.5, 3])])
    assert_same(arrays(ndd.Batch.broadcast([1, 2], 2, dtype="u8")), np.uint8([[1, 2]] * 2))
    assert ndd.batch(RAGGED).torch(pad=True).tolist() == [[0, 1, 2, 0], [0, 1, 2, 3]]
    assert ndd.batch([], dtype=ndd.int8).shape == []
    tensor = ndd.tensor(DATA)
    facts = tensor.shape, tensor.size, tensor.nbytes, tensor.ndim, tensor.layout, str(tensor.dtype)
    assert facts == ((2, 3, 4), 24, 96, 3, None, "f32")
    assert ndd.float32 == np.float32 == ndd.dtype(torch.float32) == types.FLOAT


def test_what_shares_memory_and_what_does_not():
    array = DATA.copy()
    tensor = ndd.as_tensor(array)
    shared = [
        tensor,
        ndd.as_batch(array),
        ndd.reshape(tensor, shape=[-1]),
        tensor[1],
        tensor.torch(),
    ]
    own = [
        *(ndd.tensor(array), ndd.batch(array), copy.deepcopy(tensor), tensor.torch(copy=True)),
        *(+tensor, ndd.cast(tensor, dtype=ndd.float32), ndd.flip(tensor, horizontal=0)),
        pickle.loads(pickle.dumps(tensor)),
    ]
    assert all(np.shares_memory(np.asarray(each), array) for each in shared)
    assert not any(np.shares_memory(np.asarray(each), array) for each in own)
    assert_same([np.asarray(each) for each in own], [DATA] * len(own))


def test_a_batchs_samples(device):
    batch = ndd.batch([np.arange(n) for n in (1, 2, 3)], device=device)
    assert (batch.batch_size, batch.shape) == (3, [(1,), (2,), (3,)])
    assert [t.shape for t in (batch.select(-1), batch.tensors[1], *batch.tensors[:1])] == [
        *((3,), (2,), (1,))
    ]
    assert batch.select(slice(1, None)).shape == [(2,), (3,)]
    assert batch.select(ndd.tensor([2, 2, 0], device=device)).shape == [(3,), (3,), (1,)]
    assert "[0 1 2]]" in repr(batch)
    assert "0 1 2" in batch._repr_html_().replace(",", "")
    with pytest.raises(IndexError, match="index 3 is out of range for the batch, whose size is 3"):
        batch.select([0, 3])


def test_data_goes_to_and_from_pipelines(device):
    (output,) = build(lambda x: x, RAGGED, device=device, layout="X").run()
    batch = ndd.as_batch(output)
    assert (batch.layout, batch.device.device_type) == ("X", device)
    assert_same(arrays(ndd.copy(output)), RAGGED)
    with headrace.Pipeline(2, 1) as pipe:
        doubled = batch * 2
        pipe.set_outputs(fn.external_source([list(doubled)], device=device))
    assert_same(samples(pipe.run()[0]), [2 * each for each in RAGGED])


def test_imread(photos, device):
    paths = sorted(photos.glob("a/*.jpg"))
    expected = [pillow_decode(path.read_bytes()) for path in paths]
    assert_same(arrays(ndd.imread(paths, device=device)), expected)
    assert ndd.imread(str(paths[0]), output_type=types.GRAY).shape == (*expected[0].shape[:2], 1)
    with pytest.raises(headrace.Error, match=r"missing\.jpg"):
        ndd.imread([paths[0], photos / "missing.jpg"], device=device)


def test_ctrl_c_ends_a_stuck_read(photos, monkeypatch):
    released, path = threading.Event(), next(photos.glob("a/*.jpg"))

    def stuck(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait(30)
        raise OSError

    start = time.monotonic()
    with monkeypatch.context() as patch:
        patch.setattr(FileTable, "read", stuck)
        with hearing_ctrl_c(), pytest.raises(KeyboardInterrupt):
            ndd.imread(path)
    assert time.monotonic() - start < 10
    assert ndd.imread(path).layout == "HWC"
    released.set()


def test_a_users_operator_follows_its_latest_definition(monkeypatch):
    monkeypatch.setitem(OPERATORS, "custom.eager_gain", None)
    for factor in (2, 3):

        def eager_gain(x):
            return x * factor  # noqa: B023

        headrace.custom.operator(eager_gain)
        assert_holds(ndd.custom.eager_gain(DATA), DATA * factor)


def test_generators():
    def draw(**arguments):
        return ndd.random.uniform(shape=[2], **arguments).tolist()

    rng = ndd.random.RNG(7)
    draws = [draw(rng=rng) for _ in range(3)]
    assert (
        draws == np.array(run(lambda: fn.random.uniform(shape=[2], seed=7), batch_size=3)).tolist()
    )
    ndd.random.set_seed(7)
    assert draw() == draws[0]
    twins = [ndd.random.get_default_rng().clone(), ndd.random.RNG(7), copy.copy(rng)]
    twins[1].advance(1)
    twins[2].state = "headrace rng 1: seed 7, position 1"
    assert [draw(rng=twin) for twin in twins] == [draws[1]] * 3
    assert twins[0]() == twins[1]() != twins[1]()


def test_threads_and_forks_draw_their_own_numbers():
    def work(seed):
        with ndd.EvalContext(num_threads=2), ndd.EvalMode.sync_full:
            noise = ndd.random.normal(shape=[200, 200], rng=ndd.random.RNG(seed))
            return ndd.gaussian_blur(noise, sigma=1)[5, 5].item()

    def in_a_child():
        ndd.gaussian_blur(np.ones((200, 200)), sigma=1)  # starts the threads that a child lacks
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                noise = ndd.gaussian_blur(ndd.random.normal(shape=[200, 200]), sigma=1)
                os.write(writing, np.asarray(noise[0]).tobytes())
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, "rb") as file:
            return os.waitpid(child, 0) and file.read()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(6))) == list(map(work, range(6)))
        first, second = pool.submit(lambda: (in_a_child(), in_a_child())).result()
    assert len(first) == 800
    assert first != second


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda x: ndd.resize(x, resize_shortr=3), TypeError, "Did you mean `resize_shorter`"),
        (lambda x: ndd.crop(x, crop=[9, 9]), ValueError, r"operator: ndd\.crop"),
        (lambda x: ndd.resize(x, size=2, antialias=ndd.batch([1])), TypeError, "cannot be a Batch"),
        (lambda x: x + np.ones(5), ValueError, "do not broadcast"),
        (lambda x: x // 0, ValueError, "zero"),
        (lambda x: x + fn.random.uniform(), TypeError, "belongs to a pipeline"),
        (lambda x: ndd.random.uniform(seed=1), TypeError, r"ndd\.random\.RNG\(seed\)"),
        (lambda x: ndd.flip(x, device="tpu"), ValueError, "not 'tpu'"),
        (lambda x: ndd.tensor(x, dtype="f33"), TypeError, r"ndd\.float32"),
        (lambda x: ndd.tensor([300], dtype=ndd.uint8), ValueError, "300 does not fit"),
        (lambda x: ndd.as_tensor(ndd.batch(RAGGED)), ValueError, "pad=True"),
        (lambda x: ndd.batch([x, x[0]]), ValueError, "one layout"),
        (lambda x: ndd.copy(ndd.batch([], dtype="u8")), ValueError, "no samples"),
        (lambda x: ndd.math.max(x), TypeError, r"takes \(left, right\)"),
        (lambda x: x + None, TypeError, r"(?s)a Tensor, a Batch or numbers.*ndd\.tensor"),
        (lambda x: ndd.batch(3), ValueError, r"Batch\.broadcast"),
        (lambda x: ndd.ExternalSource(lambda info: x), TypeError, "no SampleInfo"),
        (lambda x: bool(x), ValueError, "not one number"),
    ],
)
def test_an_error_names_the_users_line_and_has_none_of_our_frames(mistake, kind, words):
    with pytest.raises(kind, match=words) as caught:
        mistake(ndd.tensor(IMAGE, layout="HWC"))
    assert isinstance(caught.value, headrace.Error)
    assert f"{__file__}:{mistake.__code__.co_firstlineno}\n" in str(caught.value)
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_what_other_arrays_have_is_answered_with_the_way_here(device):
    tensor, batch = ndd.tensor(DATA, device=device), ndd.batch(RAGGED, device=device)
    for name, advice in [("shap", r"`Tensor\.shape`"), ("numpy", r"np\.asarray\(x\.cpu\(\)\)")]:
        with pytest.raises(AttributeError, match=advice):
            getattr(tensor, name)
    with pytest.raises(ArgumentTypeError, match=r"batch\.slice"):
        batch[0] = 1
    assert f"{ndd.reductions.max(tensor):.2f}" == "23.00"
    assert {ndd.cast(tensor, dtype=t).dtype for t in ("int8", torch.int8, np.int8)} == {ndd.int8}
    copy.copy(tensor)[0] = 7
    assert np.asarray(tensor.cpu())[0].min() == 7
    padded = ndd.tensor([[1], [2.5, 3]], device=device, pad=True)
    assert (padded.dtype, padded.cpu().tolist()) == (ndd.float32, [[1, 0], [2.5, 3]])


def test_a_context_is_checked(photos):
    with pytest.raises(ArgumentTypeError, match="use `num_threads`"):
        ndd.EvalContext(thread_pool=3)
    with pytest.raises(ArgumentTypeError, match="`ctx` must be"):
        ndd.readers.File(file_root=photos).next_epoch(2, ctx=3)


def test_names_and_help():
    for name, words in [
        ("resise", "Did you mean `ndd.resize`"),
        ("readers.file", "Did you mean `ndd.readers.File`"),
        ("python_function", "Eager mode has no"),
    ]:
        with pytest.raises(AttributeError, match=words):
            attrgetter(name)(ndd)
    assert {"batch_size", "rng", "range"} <= {*inspect.signature(ndd.random.uniform).parameters}
    assert "rng:" in ndd.random.uniform.__doc__
    assert not any(word in ndd.random.uniform.__doc__ for word in ("seed:", "DataNode"))


def test_a_dali_program_runs_unchanged(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import nvidia.dali.experimental.dynamic as ndd\n"
        "from nvidia.dali.experimental.dynamic.random import RNG, uniform\n"
        "print(ndd.__name__, (uniform(range=(2, 2), rng=RNG(1)) + ndd.math.sqrt(4)).item())\n"
    )
    output = shell(sys.executable, "-m", "headrace", "run", program)
    assert output == "headrace.experimental.dynamic 4.0\n"


@pytest.mark.skipif(_native.gpu_count() > 0, reason="needs a machine without a GPU")
def test_without_a_gpu_the_cpu_stands_in(monkeypatch):
    with pytest.warns(HeadraceWarning, match="stays on the CPU"):
        assert ndd.flip(ndd.tensor(IMAGE).gpu(), device="gpu").device == ndd.Device.CPU
    with pytest.raises(DeviceError, match="asks for a GPU"):
        ndd.tensor(IMAGE).gpu(0)
    monkeypatch.setenv("HEADRACE_DEVICE", "cpu")
    assert ndd.tensor(IMAGE, device="gpu:3").device == ndd.Device.CPU


@pytest.mark.gpu
def test_nothing_goes_through_the_host_silently():
    tensor = ndd.tensor(DATA).gpu()
    for mistake in [
        *(lambda: np.asarray(tensor), lambda: np.asarray(ndd.as_batch(tensor)), tensor.tolist),
        *(
            lambda: np.sqrt(tensor),
            lambda: np.array([tensor, tensor]),
            lambda: pickle.dumps(tensor),
        ),
        *(
            lambda: ndd.flip(tensor, device="cpu"),
            lambda: ndd.resize(tensor, size=tensor[0, 0, :2]),
        ),
        lambda: ndd.transpose(tensor, perm=ndd.tensor([2, 0, 1]).gpu()),
        lambda: ndd.tensor(DATA).__setitem__(0, tensor[0]),
    ]:
        with pytest.raises((ArgumentError, ArgumentTypeError), match=r"\.cpu\(\)"):
            mistake()
    assert (ndd.tensor(DATA) + tensor).device == tensor.device


@pytest.mark.gpu
def test_streams_and_a_second_gpu():
    stream = ndd.stream()
    with ndd.EvalContext(cuda_stream=stream) as context:
        assert context.cuda_stream == ndd.stream(stream=stream.handle)
        assert_holds(ndd.tensor(DATA).gpu() + 1, DATA + 1)
    stream.synchronize()
    if _native.gpu_count() > 1:
        with ndd.Device("gpu:1"):
            second = ndd.tensor(DATA).gpu()
        assert (second + 1).gpu().device == ndd.Device("gpu", 1)
        assert_holds(second.gpu(0), DATA)
        with pytest.raises(ArgumentError, match=r"Move that with \.gpu\(1\)"):
            second + second.gpu(0)


@pytest.mark.real_gpu
def test_torch_shares_gpu_memory_and_is_waited_for():
    source = torch.zeros(2, 3, 4, device="cuda")
    tensor = ndd.as_tensor(source)
    assert tensor.torch().data_ptr() == source.data_ptr()
    assert_holds(tensor + 1, np.ones_like(DATA))
    torch.cuda._sleep(10**8)
    source += 5
    assert_holds(tensor + 1, np.full_like(DATA, 6))
    tensor[torch.tensor([1], device="cuda"), 0] = 7
    assert source[:, 0, 0].tolist() == [5, 7]
    assert_holds(ndd.as_tensor(source.transpose(0, 2)), source.cpu().numpy().T)
    with ndd.EvalContext(cuda_stream=(side := torch.cuda.Stream())), torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        source.fill_(9)
        assert_holds(tensor, np.full_like(DATA, 9))
