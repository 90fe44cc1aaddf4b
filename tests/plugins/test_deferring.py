"""`defer` and `open_image`, users' own wrappers, and collate functions, beside PyTorch's loader."""

import collections
import dataclasses
import io
import random

import numpy as np
import pytest
from frameworks import need
from PIL import Image, ImageOps
from torch_datasets import (
    COUNT,
    Files,
    assert_like_pytorch,
    assert_same,
    augmenting,
    fixed,
    folder,
    torch,
    transforms,
    write_folder,
)
from torchvision import tv_tensors
from torchvision.transforms import v2

from headrace.errors import ArgumentTypeError, Error, HeadraceWarning
from headrace.plugin.pytorch import DataLoader, defer, open_image

default_collate = torch.utils.data.default_collate
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"))


def as_v2(*further):
    steps = v2.Resize((8, 8)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    return v2.Compose([*steps, *further])


Named = collections.namedtuple("Named", "image index")
small, brighten = defer(fixed(4)), defer(transforms.Normalize(0.1, 0.5))

STRUCTURES = {
    "dict": lambda t, image, i: {"x": t(image), "meta": {"name": str(i), "box": np.ones(4) * i}},
    "named": lambda t, image, i: Named(t(image), i),
    "views": lambda t, image, i: ([small(image), t(image), small(image)], i),
    "twice": lambda t, image, i: [t(image)] * 2,
    "stacked": lambda t, image, i: torch.stack([t(image), t(image)]),
    "size": lambda t, image, i: (t(image), image.size, image.width, image.mode),
    "chained": lambda t, image, i: brighten(t(image)),
    "some_chained": lambda t, image, i: brighten(t(image)) if i % 3 else t(image),
}


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("batch_size", [5, None])
def test_results_take_their_placeholders_places(root, no_pillow, name, batch_size):
    assert_like_pytorch(Files(root, STRUCTURES[name]), batch_size, num_workers=int(name == "dict"))


def test_views_share_a_decode_and_have_their_own_draws(root):
    dataset = Files(root, lambda t, image, i: (t(image), t(image.convert("RGB"))), augmenting())
    loader = DataLoader(dataset, COUNT)
    ((first, second),) = loader
    assert (first != second).flatten(1).any(dim=1).all()
    assert loader.explain().count("Whole batches") == 1
    assert "view 2" in loader.explain()


def test_the_forms_of_a_file(root, no_pillow):
    paths = sorted(root.glob("*/*"))

    def make(transform, image, index):
        with open(paths[index], "rb") as file, open_image(file) as opened:
            from_file = transform(opened.convert("L"))
        return from_file, transform(open_image(paths[index].read_bytes())), index

    assert_like_pytorch(Files(root, make), None)
    with pytest.raises(ArgumentTypeError, match="takes a path"):
        open_image(Image.new("RGB", (2, 2)))
    with pytest.raises(ArgumentTypeError, match="takes a path"):
        open_image(io.StringIO("a.jpg"))


def test_outside_the_loader_all_is_real(root):
    image, _ = Files(root)[1]
    assert_same(image, folder(root)[1][0])
    assert len(Files(root).transform.transforms) == 3


@pytest.mark.parametrize(
    ("convert", "transform"),
    [
        (lambda image: image, fixed()),
        (np.array, transforms.Compose([transforms.ToPILImage(), fixed()])),
        (transforms.PILToTensor(), v2.Compose([v2.CenterCrop(8), v2.ToDtype(torch.float32, True)])),
        (v2.ToImage(), v2.ToDtype(torch.float32, True)),
    ],
)
def test_decoded_images_in_a_buffer_that_is_used_again(root, convert, transform):
    images = [
        convert(Image.open(path).convert("RGB").resize((12, 10))) for path in root.glob("*/*")
    ]
    buffer = convert(Image.new("RGB", (12, 10)))

    def make(transform, _, index):
        if isinstance(buffer, Image.Image):
            buffer.paste(images[index])
        else:
            buffer[...] = images[index]
        return transform(buffer), transform(buffer)

    loader = assert_like_pytorch(Files(root, make, transform), 5)
    assert "Whole batches are transformed" in loader.explain()
    assert_like_pytorch(loader.dataset, None)


def changed_in_place(transform, image, index):
    image.paste(0, (0, 0, 12, 12))
    (result := transform(image))[0] = index
    return result


def used_twice(transform, image, index):
    base = transform(image)
    return base, brighten(base)


BY_TYPE = {torch.Tensor: torch.float16, tv_tensors.Image: torch.float64, "others": None}
USES = {
    "pillow": lambda t, image, i: t(ImageOps.mirror(image)),
    "exif": lambda t, image, i: t(ImageOps.exif_transpose(image)),
    "array": lambda t, image, i: int(np.asarray(image).sum()),
    "v1_before": lambda t, image, i: fixed()(image),
    "v2_before": lambda t, image, i: t(v2.RandomVerticalFlip(1)(image)),
    "v2_after": lambda t, image, i: v2.Normalize([0.5], [0.2])(t(image)),
    "v2_after_on_two": lambda t, image, i: v2.RandomVerticalFlip(1)(t(image), t(image)),
    "fill_by_type": lambda t, image, i: t(v2.Pad(9, {Image.Image: 99, "others": 0})(image)),
    "dtype_by_type": lambda t, image, i: v2.ToDtype(BY_TYPE)(t(image)),
    "arithmetic": lambda t, image, i: t(image) * 2,
    "only_some": lambda t, image, i: t(image) if i % 5 else -t(image),
    "shape": lambda t, image, i: tuple(t(image).shape),
    "numpy": lambda t, image, i: np.asarray(t(image)),
    "copied": lambda t, image, i: torch.as_tensor(t(image), dtype=torch.float64),
    "wrapped": lambda t, image, i: tv_tensors.Image(t(image)),
    "in_place": changed_in_place,
}


@pytest.mark.filterwarnings("ignore:Got `dtype` values")
@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("transform", [fixed, as_v2])
def test_a_placeholder_is_no_pixels_unless_a_step_of_the_transform_asks(root, name, transform):
    with pytest.raises(Error, match=r"(?s)deferring\.py:\d+ uses the result of .* as pixels.*Or "):
        list(DataLoader(Files(root, USES[name], transform()), 5))

    def as_a_step(deferred, image, index):
        return defer(lambda own: USES[name](deferred, own, index))(image)

    with pytest.warns(HeadraceWarning, match="for each sample, one by one") as told:
        assert_like_pytorch(Files(root, as_a_step, transform()), 5)
    assert [each.category for each in told].count(HeadraceWarning) == 1


def test_two_results_of_one_random_step_agree(root):
    with pytest.warns(HeadraceWarning, match="goes into several"):
        ((base, brightened),) = DataLoader(Files(root, used_twice, augmenting()), COUNT)
    assert_same(brightened.cpu(), brighten(base.cpu()))


def test_a_step_that_changes_for_each_sample(root):
    def make(transform, image, index):
        transform.transforms[0].size = 9 + index
        return transform(image)

    assert_like_pytorch(Files(root, make), 4)
    with pytest.warns(HeadraceWarning, match="different sets"):
        assert_like_pytorch(Files(root, make), COUNT)


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("kind", [folder, Files])
def test_one_message_names_a_step_that_is_not_compiled(root, kind, place):
    transform = fixed(8, transforms.Normalize(0.5, 0.2))
    transform.transforms.insert(place, transforms.Lambda(transforms.functional.vflip))
    with pytest.warns(HeadraceWarning, match="The step Lambda is not compiled.* ms") as told:
        loader = assert_like_pytorch(kind(root, transform=transform), 5, epochs=2)
    assert [each.category for each in told].count(HeadraceWarning) == 1
    assert "The step Lambda" in loader.explain()
    assert ("CenterCrop" in loader.explain()) == (place == 0)


def test_images_of_other_modes_among_those_that_are_put_off(root):
    def make(transform, image, index):
        return transform(Image.new("HSV", (9, 9), index) if index % 2 else image)

    with pytest.warns(HeadraceWarning, match="mode HSV"):
        assert_like_pytorch(Files(root, make), 5)


class Crops:
    """It has randomness and state of its own, and looks at its parts."""

    def __init__(self):
        self.large, self.others, self.calls = fixed(), [fixed(4), as_v2()], 0

    def __call__(self, image):
        assert isinstance(self.large, transforms.Compose)
        self.calls += 1
        crops = [self.large(image), self.others[0](image)]
        return [*crops, random.choice([self.large, self.others[1]])(image), self.calls]


class CropsModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.base = as_v2()

    def forward(self, image):
        return {"query": self.base(image), "key": self.base(image)}


@pytest.mark.parametrize("make", [Crops, CropsModule, lambda: transforms.Compose([Crops()])])
def test_a_known_data_set_with_the_users_own_wrapper(root, no_pillow, make):
    loader = assert_like_pytorch(folder(root, make()), 5, num_workers=int(make is not CropsModule))
    assert "view 2" in loader.explain()


def test_a_wrapper_keeps_its_state_and_its_parts(root):
    loader = DataLoader(folder(root, crops := Crops()), 5)
    assert [len(list(loader)) for _ in range(2)] == [3, 3]
    assert crops.calls == 2 * COUNT
    assert type(crops.large) is type(crops.others[0]) is transforms.Compose


def test_a_wrapper_that_uses_pixels(root):
    class Noisy(CropsModule):
        def forward(self, image):
            return self.base(image.rotate(10)) + 1

    with pytest.warns(HeadraceWarning, match="Noisy is not compiled"):
        assert_like_pytorch(folder(root, Noisy()), 5)


def test_hugging_faces_with_transform(root, no_pillow, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets, transform = need("datasets"), defer(fixed())
    files = [{"bytes": path.read_bytes(), "path": None} for path in sorted(root.glob("*/*"))]
    table = datasets.Dataset.from_dict({"image": files, "label": list(range(COUNT))})

    def prepare(rows):
        images = (open_image(image["bytes"]).convert("RGB") for image in rows["image"])
        return {"pixel_values": list(map(transform, images)), "label": rows["label"]}

    table = table.cast_column("image", datasets.Image(decode=False)).with_transform(prepare)
    assert_like_pytorch(table, 5, True, num_workers=1)


@dataclasses.dataclass
class Collated:
    images: torch.Tensor
    labels: list


def stacking(samples):
    images, labels = zip(*samples, strict=True)
    return Collated(torch.stack(images[::-1]), list(labels))


def destructive(samples):
    """It changes its samples before it needs their pixels."""
    first = samples.pop(0)
    return torch.cat([image for image, _ in samples]) + first[0].max()


def careful(samples):
    try:
        return torch.stack([image + 1 for image, _ in samples])
    except Exception:
        return None


COLLATES = {
    "stacking": (stacking, True),
    "lists": (lambda samples: tuple(zip(*samples, strict=True)), True),
    "filtering": (lambda samples: default_collate([s for s in samples if s[1] % 3]), True),
    "destructive": (destructive, False),
    "careful": (careful, False),
    "numpy": (lambda samples: torch.tensor(np.stack([x.numpy() for x, _ in samples])), False),
}


@pytest.mark.parametrize("name", COLLATES)
@pytest.mark.parametrize(("kind", "workers"), [(folder, 0), (Files, 0), (Files, 1)])
def test_collate_functions(root, no_pillow, kind, workers, name):
    collate, only_arranges = COLLATES[name]
    loader = assert_like_pytorch(kind(root), 6, num_workers=workers, collate_fn=collate)
    assert ("collate function runs" not in loader.explain()) == bool(workers and only_arranges)


@pytest.mark.real_gpu
@pytest.mark.parametrize("kind", [folder, Files])
def test_a_collate_function_gets_images_on_the_gpu_if_it_can_use_them(root, kind):
    def first(collate):
        return next(iter(DataLoader(kind(root), 4, collate_fn=collate, num_workers=1)))

    assert first(careful).is_cuda
    assert first(stacking).images.is_cuda
    assert not first(COLLATES["numpy"][0]).is_cuda


def test_a_collate_function_pads_images_of_different_sizes(root):
    def pad(samples):
        return torch.stack([v2.CenterCrop(40)(image) for image, _ in samples])

    assert_like_pytorch(folder(root, transforms.ToTensor()), 5, collate_fn=pad)


def mixed_with(mix):
    return lambda samples: mix(*default_collate(samples))


@pytest.mark.parametrize("name", ["MixUp", "CutMix", "Mixup", "FastCollateMixup"])
@pytest.mark.parametrize("kind", [folder, Files])
def test_mixing_keeps_images_and_labels_together(tmp_path, kind, name):
    need("timm")
    from timm.data import mixup

    for number in range(4):
        (tmp_path / str(number)).mkdir()
        Image.new("RGB", (8, 8), (60 * number,) * 3).save(tmp_path / f"{number}/a.png")
    if name in ("MixUp", "CutMix"):
        mix = getattr(v2, name)(num_classes=4)
    else:
        mix = getattr(mixup, name)(cutmix_alpha=1, label_smoothing=0, num_classes=4)
    is_fast = name == "FastCollateMixup"
    dataset = kind(
        tmp_path, transform=transforms.PILToTensor() if is_fast else transforms.ToTensor()
    )
    collate = mix if is_fast else mixed_with(mix)
    loader = DataLoader(
        dataset, batch_sampler=[range(4)] * 6, collate_fn=collate, num_workers=int(is_fast)
    )
    images, labels = (torch.cat(each).cpu() for each in zip(*loader, strict=True))
    levels = images.float().mean((1, 2, 3)) * (1 if is_fast else 255)
    assert (levels - labels @ (60.0 * torch.arange(4))).abs().max() < 0.51
    assert len(labels.unique(dim=0)) > 8


def test_a_batch_whose_images_were_all_computed_one_by_one_is_collated(root):
    crop = defer(transforms.CenterCrop(4))
    dataset = Files(root, lambda t, image, i: ([whole := t(image), crop(whole)], i))
    with pytest.warns(HeadraceWarning, match="goes into several others"):
        assert_like_pytorch(dataset, 4, collate_fn=lambda samples: default_collate(samples))


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    image: torch.Tensor


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sample_with_slots(root, no_pillow, workers):
    dataset = Files(root, lambda t, image, i: Slotted(t(image)))
    batches = DataLoader(dataset, COUNT, collate_fn=list, num_workers=workers, timeout=60 * workers)
    assert_same([each.image for each in next(iter(batches))], [each.image for each in dataset])


def test_a_placeholder_in_another_container_leaves_its_worker_as_pixels(root):
    dataset = Files(root, lambda t, image, i: collections.deque([t(image)]))
    batch = next(iter(DataLoader(dataset, 2, collate_fn=list, num_workers=1, timeout=60)))
    assert_same(batch[1][0], dataset[1][0])


def test_a_bad_file_that_stays_in_its_sample_is_dropped(tmp_path):
    """As where a function for `with_transform` adds a column and keeps the old one."""
    dataset = Files(write_folder(tmp_path), lambda t, image, i: (t(image), i, image))
    dataset.paths[1].write_bytes(b"<html>")
    keywords = {"num_workers": 1, "timeout": 60, "on_error": "drop"}
    loader = DataLoader(
        dataset, 4, collate_fn=lambda rows: default_collate([row[:2] for row in rows]), **keywords
    )
    assert next(iter(loader))[1].tolist() == [0, 2, 3]


class Batches(Files):
    def __getitems__(self, indices):
        return torch.stack([self[index][0] for index in indices]), torch.tensor(indices)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_set_that_gives_finished_batches(tmp_path, workers):
    dataset = Batches(write_folder(tmp_path))
    keywords = {"collate_fn": lambda batch: batch, "num_workers": workers}
    assert_like_pytorch(dataset, 4, **keywords)
    dataset.paths[5].write_bytes(b"<html>")
    loader = DataLoader(dataset, 4, on_error="drop", **keywords)
    assert [labels.tolist() for _, labels in loader] == [[0, 1, 2, 3], [8, 9, 10, 11]]
