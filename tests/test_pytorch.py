import numpy as np
import pytest
import torch
from helpers import build, decoder_device

from headrace import fn, pipeline_def, types
from headrace.errors import ArgumentError, DeviceError, HeadraceWarning, SampleError
from headrace.plugin.pytorch import DALIClassificationIterator, DALIGenericIterator, LastBatchPolicy


def counting(photos, batch_size=4, **arguments):
    files = sorted(photos.rglob("*.jpg"))
    return build(
        lambda: fn.readers.file(files=files, name="Reader", **arguments)[1], batch_size=batch_size
    )


def epoch(iterator):
    return [step[0]["n"].ravel().tolist() for step in iterator]


@pipeline_def(batch_size=5, num_threads=2, seed=1)
def train(root, device, size=32):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True, name="Reader")
    x = fn.decoders.image_random_crop(jpegs, device=decoder_device(device), random_area=[0.08, 1.0])
    x = fn.resize(x, size=[size, size])
    x = fn.crop_mirror_normalize(
        x, dtype=types.FLOAT16, mean=[124, 116, 104], std=[58, 57, 57], mirror=fn.random.coin_flip()
    )
    return x, labels


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.real_gpu)])
def test_the_main_job(photos, device):
    steps = list(DALIClassificationIterator(train(photos, device), reader_name="Reader"))
    reference = train(photos, "cpu")
    assert (
        sorted(torch.cat([step[0]["label"] for step in steps]).ravel().tolist())
        == [0] * 4 + [1] * 3 + [2] * 3
    )
    for (batch,) in steps:
        assert (batch["data"].shape, batch["data"].dtype, batch["data"].is_cuda) == (
            (5, 3, 32, 32),
            torch.float16,
            device == "gpu",
        )
        assert torch.equal(batch["data"].cpu(), torch.from_dlpack(reference.run()[0]))


@pytest.mark.real_gpu
def test_memory_is_not_reused_under_a_lagging_consumer(photos):
    iterator = DALIGenericIterator(train(photos, "gpu", 128), ["data", "label"], size=200)
    copies = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for (batch,) in iterator:
            torch.cuda._sleep(20_000_000)
            copies.append(batch.pop("data").clone())
    torch.cuda.synchronize()
    reference = train(photos, "cpu", 128)
    assert all(torch.equal(copy.cpu(), torch.from_dlpack(reference.run()[0])) for copy in copies)


@pytest.mark.gpu
def test_a_pytorch_without_cuda_is_named(photos, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DeviceError, match="Install a CUDA build of PyTorch"):
        next(DALIClassificationIterator(train(photos, "gpu"), reader_name="Reader"))


def test_fill_borrows_from_the_next_epoch(photos):
    iterator = DALIGenericIterator(counting(photos), ["n"], reader_name="Reader")
    assert len(iterator) == 3
    epochs = [epoch(iterator) for _ in range(3)]
    assert [len(batches) for batches in epochs] == [3, 2, 3]
    assert epochs[1] == [[2, 3, 4, 5], [6, 7, 8, 9]]


@pytest.mark.parametrize(
    ("policy", "last"),
    [
        (LastBatchPolicy.FILL, [[8, 9, 9, 9]]),
        (LastBatchPolicy.PARTIAL, [[8, 9]]),
        (LastBatchPolicy.DROP, []),
    ],
)
def test_policies_with_padding(photos, policy, last):
    iterator = DALIGenericIterator(
        counting(photos, pad_last_batch=True), ["n"], reader_name="Reader", last_batch_policy=policy
    )
    assert epoch(iterator) == epoch(iterator) == [[0, 1, 2, 3], [4, 5, 6, 7], *last]
    assert len(iterator) == 2 + len(last)


def test_drop_never_serves_padding_from_uneven_shards(photos):
    pipe = counting(photos, 3, pad_last_batch=True, num_shards=3)
    iterator = DALIGenericIterator(
        pipe, ["n"], reader_name="Reader", last_batch_policy=LastBatchPolicy.DROP
    )
    assert [epoch(iterator) for _ in range(3)] == [[[0, 1, 2]], [[3, 4, 5]], [[6, 7, 8]]]


def test_resetting(photos):
    iterator = DALIGenericIterator(counting(photos, 5), ["n"], reader_name="Reader")
    next(iterator)
    with pytest.warns(HeadraceWarning, match="middle of an epoch"):
        iterator.reset()
    assert epoch(iterator) == [[5, 6, 7, 8, 9]]
    assert next(iterator, None) is None
    iterator.reset()
    assert next(iterator)[0]["n"][0] == 0
    automatic = DALIGenericIterator(
        counting(photos, 10), ["n"], reader_name="Reader", auto_reset=True
    )
    assert [next(automatic, None) is None for _ in range(4)] == [False, True, False, True]


def test_an_external_source_ends_the_epoch():
    pipe = build(
        lambda: fn.external_source([np.array([1, 2]), np.array([3])], cycle="raise"), batch_size=2
    )
    iterator = DALIGenericIterator(pipe, ["n"])
    assert epoch(iterator) == epoch(iterator) == [[1, 2], [3]]


@pytest.mark.parametrize("depth", [1, 2])
def test_a_size_and_a_source_that_end_together(depth):
    batches = list(np.arange(6).reshape(3, 2))
    pipe = build(
        lambda: fn.external_source(batches, cycle="raise"), batch_size=2, prefetch_queue_depth=depth
    )
    iterator = DALIGenericIterator(pipe, ["n"], size=6)
    assert [epoch(iterator) for _ in range(3)] == [[[0, 1], [2, 3], [4, 5]]] * 3


def test_a_failed_batch_keeps_its_place_in_the_epoch(photos):
    files = [photos / "a/0.jpg", photos / "gone.jpg", photos / "a/1.jpg"]
    pipe = build(lambda: fn.readers.file(files=files, name="Reader")[1], batch_size=1)
    iterator = DALIGenericIterator(pipe, ["n"], reader_name="Reader")
    next(iterator)
    with pytest.raises(SampleError):
        next(iterator)
    assert epoch(iterator) == [[2]]


def test_mistakes(photos):
    with pytest.raises(ArgumentError, match="has 1 outputs"):
        DALIGenericIterator(counting(photos), ["a", "b"], reader_name="Reader")
    with pytest.raises(ArgumentError, match="leaves nothing"):
        DALIGenericIterator(
            counting(photos, 11),
            ["n"],
            reader_name="Reader",
            last_batch_policy=LastBatchPolicy.DROP,
        )
    with pytest.warns(HeadraceWarning, match="never ends"):
        DALIGenericIterator(counting(photos), ["n"])
    ragged = build(lambda: fn.decoders.image(fn.readers.file(file_root=photos)[0]), batch_size=2)
    with pytest.raises(
        ArgumentError,
        match=r"(?s)'images'.*0\.jpg is \(40, 100, 3\).*1\.jpg is \(47, 95, 3\).*fn\.resize",
    ):
        next(DALIGenericIterator(ragged, ["images"], size=10))
