import gzip
import io
import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from archives import write_tar
from frameworks import need
from helpers import encode, picture
from PIL import Image
from table_files import media, write_parquet

from headrace.errors import ArgumentError, Error, SampleError
from headrace.plugin.pytorch import image_loader

COUNT = 11


def shade(number):
    return encode(np.full((20 + number, 30, 3), 10 * number, np.uint8), "PNG")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Images whose shade tells their number. Its remainder by 3 is their label."""
    root = tmp_path_factory.mktemp("data")
    for n in range(COUNT):
        path = root / "folder" / "abc"[n % 3] / ("deeper" if n > 8 else "") / f"{n}.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(shade(n))
    (root / "folder/.ipynb_checkpoints").mkdir()
    (root / "folder/a/notes.txt").touch()
    (root / "tars").mkdir()
    for part in range(2):
        members = [
            member
            for n in range(part, COUNT, 2)
            for member in [(f"{n}.png", shade(n)), (f"{n}.cls", f"{n % 3}\n".encode())]
        ]
        write_tar(root / f"tars/{part}.tar", members)
    return root


@pytest.fixture(params=["folder", "tars"])
def source(request, data):
    return data / request.param


def load(source, batch_size=4, train=True, **arguments):
    plain = {"size": 8, "device": "cpu", "mean": 0, "std": 1, "num_threads": 1}
    return image_loader(source, batch_size, train, **{**plain, **arguments})


def numbers_in(batch):
    images, labels = batch
    numbers = (images[:, 0, 0, 0] * 25.5).round().long()
    assert torch.equal(labels, numbers % 3)
    return numbers.tolist()


def epoch(loader):
    return [number for batch in loader for number in numbers_in(batch)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
@pytest.mark.parametrize("train", [True, False])
def test_batches(photos, device, train):
    arguments = {"size": 16, "seed": 3, "dtype": torch.float16}
    plain = image_loader(photos, 4, train, device="cpu", **arguments)
    loader = image_loader(photos, 4, train, device=device, channels_last=True, **arguments)
    assert (len(loader), len(loader.dataset), loader.classes) == (3, 10, ["a", "b", "c"])
    for (images, labels), expected, count in zip(loader, plain, (4, 4, 2), strict=True):
        assert (images.shape, images.dtype) == ((count, 3, 16, 16), torch.float16)
        assert (labels.shape, labels.dtype) == ((count,), torch.int64)
        assert images.device.type == labels.device.type == device
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert expected[0].is_contiguous()
        assert torch.equal(images.cpu(), expected[0])
        assert torch.equal(labels.cpu(), expected[1])


@pytest.mark.parametrize(
    ("shape", "resized", "corner"),
    [
        ((512, 768), (256, 384), (16, 80)),
        ((375, 500), (256, 341), (16, 58)),  # 58.5 goes to the even side
        ((500, 334), (383, 256), (80, 16)),  # and so does 79.5
        ((427, 640), (256, 383), (16, 80)),  # 383.7 is cut off
        ((100, 101), (256, 258), (16, 17)),
    ],
)
def test_validation_has_torchvisions_sizes_and_corner(tmp_path, shape, resized, corner):
    image = picture(*shape)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0.png").write_bytes(encode(image, "PNG"))
    ((images, _),) = image_loader(tmp_path, 2, train=False, device="cpu")
    whole, (top, left) = Image.fromarray(image).resize(resized[::-1], Image.BILINEAR), corner
    centre = np.asarray(whole)[top : top + 224, left : left + 224]
    expected = (centre / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(images[0].permute(1, 2, 0), expected, atol=1.01 / 255 / 0.224)


def test_training_shuffles_each_epoch_by_pytorchs_seed(source):
    def two_epochs(seed):
        torch.manual_seed(seed)
        loader = load(source)
        return epoch(loader), epoch(loader)

    first, second = two_epochs(1)
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second
    assert two_epochs(1) == (first, second) != two_epochs(2)


@pytest.mark.parametrize(("shards", "batch_size"), [(1, 4), (1, 32), (2, 5), (3, 3), (4, 1)])
def test_shards(source, shards, batch_size):
    def ranks(**arguments):
        return [
            load(source, batch_size, shard_id=i, num_shards=shards, **arguments)
            for i in range(shards)
        ]

    evaluating, training = ranks(train=False), ranks()
    assert len({len(loader) for loader in evaluating + training}) == 1
    for _ in range(2):
        assert sorted(n for loader in evaluating for n in epoch(loader)) == list(range(COUNT))
        parts = [epoch(loader) for loader in training]
        assert {len(part) for part in parts} == {-(-COUNT // shards)}
        assert {n for part in parts for n in part} == set(range(COUNT))
    assert all(x.shape[1:] == (3, 8, 8) for loader in evaluating for x, _ in loader)


def test_threads_that_share_a_loop_get_each_sample_once(tmp_path):
    for number in range(60):
        (tmp_path / f"{number:02}").mkdir()
        (tmp_path / f"{number:02}/a.jpg").write_bytes(encode(picture(8, 8)))
    loader = image_loader(tmp_path, 2, size=4, device="cpu")
    with ThreadPoolExecutor(3) as threads:
        for _ in range(5):
            parts = threads.map(list, [iter(loader)] * 3)
            seen = [label for part in parts for _, labels in part for label in labels.tolist()]
            assert sorted(seen) == list(range(60))


def test_drop_last(source):
    loader, whole = load(source, drop_last=True, seed=1), load(source, seed=1)
    assert len(loader) == 2
    assert [epoch(loader) for _ in range(3)] == [epoch(whole)[:8] for _ in range(3)]


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("taken", [1, 5])
def test_a_loop_that_is_left_early_ends_its_epoch(source, train, taken):
    loader, reference = load(source, 2, train, seed=1), load(source, 2, train, seed=1)
    first, second = epoch(reference), epoch(reference)
    loop = iter(loader)
    assert [n for _ in range(taken) for n in numbers_in(next(loop))] == first[: 2 * taken]
    assert epoch(loader) == second
    with pytest.raises(Error, match="left this loop's epoch"):
        next(loop)
    loader.sampler.set_epoch(0)
    assert epoch(loader) == first


@pytest.mark.parametrize("drop_last", [False, True])
def test_it_resumes_after_any_batch(photos, drop_last):
    def make():
        return image_loader(photos, 4, size=8, device="cpu", drop_last=drop_last)

    loader, history = make(), []
    for _ in range(3):
        for images, _ in loader:
            torch.save(loader.state_dict(), file := io.BytesIO())
            history.append((images, file.getvalue()))
    for done, (_, saved) in enumerate(history[:-3], 1):
        restored = make()
        restored.load_state_dict(torch.load(io.BytesIO(saved), weights_only=True))
        rest = [images for images, _ in restored]
        assert len(rest) == len(loader) - done % len(loader)
        assert all(torch.equal(a, b) for a, (b, _) in zip(rest, history[done:], strict=False))


def test_one_ranks_state_serves_all_and_no_other_loader(source, photos):
    first, second = (load(source, 2, shard_id=i, num_shards=2, seed=5) for i in range(2))
    next(iter(first))
    restored = load(source, 2, shard_id=1, num_shards=2)
    restored.load_state_dict(state := first.state_dict())
    assert epoch(restored) == epoch(second)[2:]
    for other, complaint in [
        (load(source, 2, False), "train=True, but here it is False"),
        (load(photos, 2), "another data set"),
    ]:
        with pytest.raises(ArgumentError, match=complaint):
            other.load_state_dict(state)
    with pytest.raises(ArgumentError, match="does not come from"):
        restored.load_state_dict({})


def test_ranks_with_seeds_of_their_own_resume_exactly_or_not_at_all(source):
    def ranks(count):
        return [load(source, 2, shard_id=i, num_shards=count, seed=10 * i) for i in range(count)]

    def resumed(count, state):
        loaders = ranks(count)
        for loader in loaders:
            loader.load_state_dict(state)
        return [epoch(loader) for loader in loaders]

    before = ranks(2)
    loops = list(map(iter, before))
    seen = [number for loop in loops for number in numbers_in(next(loop))]
    states = [loader.state_dict() for loader in before]
    with pytest.raises(ArgumentError, match=r"(?s)other seeds.*list with the state_dict"):
        resumed(2, states[0])
    assert resumed(2, states[::-1]) == list(map(epoch, loops))
    assert sorted(seen + resumed(1, states)[0]) == list(range(COUNT))
    with pytest.raises(ArgumentError, match="not those of all ranks"):
        resumed(2, [states[0], before[1].state_dict()])


@pytest.mark.parametrize(
    ("sampler", "advice"),
    [
        (torch.utils.data.WeightedRandomSampler([1, 2], 2), "weights=sampler.weights"),
        (torch.utils.data.DistributedSampler([0, 1], 2, 0), 'shard_id="auto"'),
        (torch.utils.data.RandomSampler([0, 1]), "Leave it out"),
        (torch.utils.data.SubsetRandomSampler([0]), "`files` and `labels`"),
    ],
)
def test_the_advice_for_a_sampler_keeps_what_it_does(data, sampler, advice):
    with pytest.raises(TypeError, match=advice):
        load(data / "folder", sampler=sampler)


def test_the_home_folder(data, monkeypatch):
    monkeypatch.setenv("HOME", str(data))
    assert sorted(epoch(load("~/folder"))) == list(range(COUNT))


def test_bad_files(data, tmp_path):
    root = shutil.copytree(data / "folder", tmp_path / "copy")
    (root / "c/8.PNG").write_bytes(b"not an image")
    loop = iter(load(root, 8, train=False))
    next(loop)
    with pytest.raises(SampleError, match=r"8\.PNG"):
        next(loop)
    assert list(loop) == []
    dropping = load(root, train=False, on_error="drop")
    assert sorted(epoch(dropping)) == [n for n in range(COUNT) if n != 8]
    assert dropping.pipeline.bad_samples[0].source.endswith("8.PNG")
    assert len(epoch(load(root, on_error="skip"))) == COUNT


@pytest.mark.parametrize(
    "text", [b"cat", b"", b"-1", b"1 2", b"1.5", b"3", b"1" + b" " * 40 + b"2"]
)
def test_a_bad_label_in_a_tar_is_named(tmp_path, text):
    members = [("0.png", shade(0)), ("0.cls", b" 0\r\n"), ("1.png", shade(1)), ("1.cls", text)]
    path = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(SampleError, match=r"a\.tar \(1\.cls\): the label is .* from 0 to 2"):
        epoch(load(path, classes=["a", "b", "c"]))
    assert epoch(load(path, classes=["a", "b", "c"], on_error="drop")) == [0]


def test_classes(data):
    for tars in (data / "tars/{0..1}.tar", data / "tars/*.tar", sorted(data.glob("tars/*"))):
        loader = load(tars)
        assert (loader.classes, len(loader.dataset)) == (["0", "1", "2"], COUNT)
    loader = load(data / "folder", COUNT, train=False, classes=["c", "x", "b", "a"])
    assert next(iter(loader))[1].tolist() == [3] * 4 + [2] * 4 + [0] * 3
    assert loader.dataset.class_to_idx["b"] == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"num_workers": 4}, "use `num_threads`"),
        ({"num_thread": 4}, "Did you mean `num_threads`"),
        ({"dtype": torch.int8}, "float16 or torch.bfloat16"),
        ({"device": "meta"}, "cannot be made on meta"),
        ({"device_id": 0}, "cannot be given together"),
        ({"classes": ["a"]}, r"\['b', 'c'\], which `classes` lacks"),
        ({"shard_id": 1}, "below num_shards=1"),
        ({"batch_size": 12, "drop_last": True}, "leaves nothing"),
    ],
)
def test_mistakes(data, arguments, complaint):
    with pytest.raises(Error, match=complaint):
        load(data / "folder", **arguments)


def test_a_source_without_images_is_named(data, tmp_path):
    for source, complaint in [
        (tmp_path / "gone", "gone cannot be listed"),
        (tmp_path, "No subfolder"),
    ]:
        with pytest.raises(ArgumentError, match=complaint):
            load(source)


def recording_module(lightning):
    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 3)
            self.trained, self.validated = [], []

        def training_step(self, batch):
            self.trained.append((self.current_epoch, numbers_in(batch)))
            return torch.nn.functional.cross_entropy(self.layer(batch[0].mean((2, 3))), batch[1])

        def on_validation_start(self):
            self.validated.append([])

        def validation_step(self, batch):
            self.validated[-1] += numbers_in(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Recorder()


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("saving", "limit"),
    [
        ({"every_n_train_steps": 1}, None),
        ({"save_on_train_epoch_end": True}, None),
        ({"save_on_train_epoch_end": False}, None),
        ({"save_on_train_epoch_end": True}, 2),
    ],
)
def test_lightning_fits_validates_and_resumes(source, tmp_path, saving, limit):
    lightning = need("lightning")
    # From a checkpoint between two epochs, Lightning gives a loader only the epoch's number.
    seed = 1 if saving.get("save_on_train_epoch_end") else None

    def fit(callbacks=(), **arguments):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            limit_train_batches=limit,
            default_root_dir=tmp_path,
            callbacks=list(callbacks),
            logger=False,
            enable_checkpointing=bool(callbacks),
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        module = recording_module(lightning)
        trainer.fit(module, load(source, seed=seed), load(source, 2, train=False), **arguments)
        return trainer, module

    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving)
    trainer, whole = fit([saver])
    trainer.validate(whole, load(source, train=False), verbose=False)
    assert len(whole.trained) == 3 * (limit or 3)
    assert [sorted(seen) for seen in whole.validated[1:]] == [list(range(COUNT))] * 4
    saved = sorted(tmp_path.glob("step=*.ckpt"))[:-1]
    assert len(saved) >= 2
    for path in saved[:4]:
        _, resumed = fit(ckpt_path=path)
        assert resumed.trained == whole.trained[int(path.stem.removeprefix("step=")) :], path.name
        assert torch.equal(resumed.layer.weight, whole.layer.weight)


def shades(**labels):
    return pa.table({"img": media(list(map(shade, range(COUNT)))), **labels})


def test_a_table(tmp_path, data):
    labels = [n % 3 for n in range(COUNT)]
    table = shades(label=labels, fine_label=range(COUNT))
    for part in range(2):
        write_parquet(tmp_path / f"{part}.parquet", table[6 * part :][:6])
    paths = sorted(data.glob("folder/**/*.PNG"), key=lambda path: int(path.stem))
    lines = (f"{path};{'abc'[n]}\n" for path, n in zip(paths, labels, strict=True))
    (listed := tmp_path / "list.csv").write_text("file_name;class\n" + "".join(lines))
    for source in table, tmp_path, tmp_path / "*.parquet", list(tmp_path.glob("*.parquet")), listed:
        loader = load(source)
        assert sorted(n for batch in loader for n in numbers_in(batch)) == list(range(COUNT))
        assert loader.classes == list("abc" if source == listed else "012")
    loader = load(table)
    next(iter(loader))
    (resumed := load(table)).load_state_dict(loader.state_dict())
    assert sum(len(labels) for _, labels in resumed) == COUNT - 4


def test_a_tables_classes():
    def labels(table, **arguments):
        loader = load(table, 3, train=False, **arguments)
        return loader.classes, next(iter(loader))[1].tolist()

    numbers = shades(label=[0, 2] * 5 + [0])
    noted = {"info": {"features": {"label": {"names": ["x", "y", "z"], "_type": "ClassLabel"}}}}
    named = numbers.replace_schema_metadata({"huggingface": json.dumps(noted)})
    assert labels(numbers) == (["0", "1", "2"], [0, 2, 0])
    assert labels(named) == labels(named.to_reader()) == (["x", "y", "z"], [0, 2, 0])
    assert labels(named, classes=["z", "w", "x"]) == (["z", "w", "x"], [2, 0, 2])
    assert labels(shades(label=["b"] * COUNT), classes=["a", "b"])[1] == [1, 1, 1]
    with pytest.raises(SampleError, match="not among its `classes`"):
        labels(numbers, classes=["a", "b"])
    with pytest.raises(ArgumentError, match="several columns of labels"):
        labels(shades(fine_label=range(COUNT), coarse_label=range(COUNT)))


def test_one_rank_alone_may_look_at_a_batch(data):
    ranks = [load(data / "folder", 1, shard_id=rank, num_shards=2) for rank in range(2)]
    next(iter(ranks[0]))
    for _ in range(3):
        seen = {number for loader in ranks for batch in loader for number in numbers_in(batch)}
        assert seen == set(range(COUNT))


def sharded(source, count, **arguments):
    return [load(source, 1, shard_id=rank, num_shards=count, **arguments) for rank in range(count)]


@pytest.mark.parametrize(("taken", "count"), [(1, 2), (4, 2), (2, 3)])
def test_one_rank_alone_may_look_at_a_batch_after_a_resume(source, taken, count):
    first = sharded(source, 2)[0]
    list(itertools.islice(first, taken))
    looking, reference = (sharded(source, count)[0] for _ in range(2))
    for loader in (looking, reference):
        loader.load_state_dict(first.state_dict())
    next(iter(looking))
    assert [epoch(looking) for _ in range(2)] == [epoch(reference) for _ in range(2)]


def test_short_loops_move_on_after_a_resume(data):
    loader = sharded(data / "folder", 2)[0]
    loader.load_state_dict(loader.state_dict())
    steps = [next(iter(loader)) and loader.state_dict()["step"] for _ in range(4)]
    assert steps[0] == steps[1] < steps[3]


def test_one_rank_alone_may_look_at_a_stream_before_each_epoch(data, tmp_path):
    for tar in (data / "tars").glob("*.tar"):
        (tmp_path / f"{tar.name}.gz").write_bytes(gzip.compress(tar.read_bytes()))
    looking, reference = (sharded(sorted(tmp_path.glob("*.gz")), 2)[0] for _ in range(2))
    for _ in range(3):
        next(iter(looking))
        assert epoch(looking) == epoch(reference)
    list(itertools.islice(reference, 3))
    looking.load_state_dict(reference.state_dict())
    reference.load_state_dict(reference.state_dict())
    next(iter(looking))
    assert [epoch(looking) for _ in range(2)] == [epoch(reference) for _ in range(2)]
