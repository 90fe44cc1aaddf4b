"""Samples with boxes, masks and key points in the DataLoader, beside PyTorch's loader.

With one seed both draw the same movements, so whole batches are compared.
"""

import copy
import random
import warnings

import numpy as np
import pytest
from compiled_transforms import run_views
from helpers import picture
from PIL import ExifTags, Image
from torch_datasets import assert_like_pytorch, assert_same, seed_all, torch, write_folder
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Mask
from tv_samples import (
    CROPPED,
    Objects,
    assert_compiled_like_pytorch,
    boxes_in,
    target_for,
    unzip,
    with_target,
)

from headrace.errors import HeadraceWarning
from headrace.plugin.pytorch import DataLoader, defer
from headrace.plugin.pytorch._data_loader import session
from headrace.plugin.pytorch._data_loader.workers import JobMaker
from headrace.plugin.pytorch._transforms import Following, ImageKind, compile_steps
from headrace.plugin.pytorch._transforms.iou_crop import draw_iou_crop

data = torch.utils.data
pytestmark = [
    pytest.mark.filterwarnings("error::headrace.errors.HeadraceWarning"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
COUNT = 6
FILLS = {Mask: 255, "others": (9, 80, 200)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"), COUNT)


def with_mask(transform, image, index):
    return transform(image, target_for(image.size[::-1], index)["classes"])


def both(dataset, **options):
    """Each sample from Headrace's loader, with that from PyTorch's."""
    results = []
    for kind in (DataLoader, data.DataLoader):
        seed_all(5)
        results.append([s for batch in kind(dataset, 3, collate_fn=list, **options) for s in batch])
    return zip(*results, strict=True)


MOVES = {
    "flips": [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
    "resizes": [v2.Resize(31, max_size=40), v2.RandomResize(9, 50), v2.Resize((17, 44))],
    "centres": [v2.Resize((33, 13), Mode.NEAREST_EXACT), v2.Resize(None, Mode.BICUBIC, 50)],
    "shortest": [v2.RandomShortestSize([15, 30, 45], 55), v2.RandomHorizontalFlip()],
    "jitter": [v2.ScaleJitter((40, 30), (0.4, 2)), v2.RandomCrop(32, None, True, FILLS)],
    "resized_crop": [v2.RandomResizedCrop((19, 23), interpolation=Mode.NEAREST_EXACT)],
    "crops": [v2.CenterCrop((23, 37)), v2.RandomCrop(20), v2.RandomCrop(18, (1, 2, 3, 4))],
    "pads": [v2.Pad((1, 5), FILLS), v2.Resize(40), v2.Pad((3, -2, -1, 4), 7), v2.CenterCrop(50)],
    "only_fill": [v2.Pad((40, 0, 0, 0), FILLS), v2.CenterCrop(4)],
    "zoom": [v2.RandomZoomOut(FILLS), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()],
    "choices": [
        v2.RandomApply([v2.RandomCrop(15), v2.SanitizeBoundingBoxes(3)]),
        v2.RandomChoice([v2.Compose([v2.Pad(2), v2.Resize(9)]), v2.CenterCrop(9), v2.Identity()]),
        v2.RandomOrder([v2.Pad((1, 0, 4, 2), 3), v2.RandomHorizontalFlip(), v2.Resize(21)]),
    ],
    "nothing": [v2.SanitizeBoundingBoxes(6)],
    "points": [
        v2.SetClampingMode(None),
        v2.RandomCrop(12),
        v2.ClampBoundingBoxes("hard"),
        v2.ClampKeyPoints(),
        v2.ConvertBoundingBoxFormat("CXCYWH"),
    ],
}


@pytest.mark.parametrize("name", MOVES)
def test_moved_samples_equal_torchvisions(root, name):
    assert_compiled_like_pytorch(Objects(root, [*MOVES[name], v2.ToImage()]), epochs=2)


@pytest.mark.gpu
def test_the_gpu_moves_the_images_alike():
    steps = [v2.RandomHorizontalFlip(), v2.RandomResizedCrop(8), v2.ToImage()]
    view = compile_steps(Following(steps, has_parts=True).steps, ImageKind("pil", 3))
    images, given = [picture(20, 30, 3)] * 2, [[1, 2, 3, 9, 11, 8, 8], [0, 5, 1, 4, 20, 8, 8]]
    (results,) = run_views([view], images, "gpu", given=np.float64(given)[:, None])
    for result, (flips, *window, _, _) in zip(results, given, strict=True):
        image = v2.RandomHorizontalFlip(flips)(Image.fromarray(images[0]))
        image = v2.functional.resized_crop(image, *window, size=[8, 8])
        assert torch.equal(result, v2.functional.pil_to_tensor(image))


@pytest.mark.parametrize(
    "options",
    [
        {"format": "XYWH", "dtype": torch.int64},
        {"format": "CXCYWH", "clamping_mode": None},
        {"format": "XYWHR", "clamping_mode": "hard"},
        {"format": "XYXYXYXY", "dtype": torch.float64},
    ],
    ids=lambda options: options["format"],
)
def test_boxes_keep_their_format_and_its_rules(root, options):
    steps = [*MOVES["jitter"], *MOVES["flips"], v2.SanitizeBoundingBoxes(), v2.ToImage()]
    assert_compiled_like_pytorch(Objects(root, steps, **options))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_an_iou_crop_is_the_one_that_torchvision_draws(dtype):
    for seed in range(25):
        options = [[0.0, 0.1, 0.3, 0.5, 0.9, 1.0], [0.0, 0.4]][seed % 2]
        crop = v2.RandomIoUCrop(0.2, 0.9, 0.7, 1.6, options, trials=seed % 7 + 3)
        boxes = boxes_in(size := (50 + seed, 333), seed, ["XYXY", "CXCYWH"][seed % 2], dtype)
        seed_all(seed)
        expected = crop.make_params([boxes]), torch.rand(())
        seed_all(seed)
        assert_same((draw_iou_crop(crop, boxes, *size), torch.rand(())), expected)


@pytest.mark.parametrize("names", [["labels"], ["labels", "masks"]])
def test_a_dropped_box_takes_its_mask_along(root, names):
    def make(transform, image, index):
        target = target_for(image.size[::-1], index)
        return transform(image, {name: target[name] for name in ("boxes", "masks", "labels")})

    sanitize = v2.SanitizeBoundingBoxes(3, labels_getter=lambda s: [s[1][name] for name in names])
    steps = [v2.RandomCrop(14), sanitize, v2.Resize(20), v2.Pad(2, 1), v2.ToImage()]
    assert_compiled_like_pytorch(dataset := Objects(root, steps, make), epochs=2)
    assert any(len(dataset[index][1]["masks"]) < index % 3 + 2 for index in range(COUNT))


WARPS = {
    "rotation": v2.RandomRotation(50, Mode.BILINEAR, fill=FILLS),
    "expanded": v2.RandomRotation(170, Mode.BILINEAR, expand=True),
    "affine": v2.RandomAffine(30, (0.2, 0.1), (0.7, 1.4), (-9, 9, -5, 5), Mode.BILINEAR, FILLS),
    "centred": v2.RandomAffine(30, center=(3, 8), interpolation=Mode.BILINEAR),
    "perspective": v2.RandomPerspective(p=0.7, fill=FILLS),
}


@pytest.mark.parametrize("name", WARPS)
def test_warped_samples_equal_torchvisions(root, name):
    steps = [v2.Resize(30), WARPS[name], v2.RandomHorizontalFlip(), v2.ToImage()]
    for (image, target), (real_image, real_target) in both(Objects(root, steps)):
        assert_same(target, real_target)
        assert (image.cpu().int() - real_image).abs().gt(1).float().mean() < 0.003


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_a_mask_repeats_its_edge_as_the_image_does(root, mode):
    steps = [v2.RandomCrop(16), v2.RandomCrop(20, 5, padding_mode=mode), v2.ToImage()]
    assert_compiled_like_pytorch(Objects(root, steps, with_mask), collate_fn=None)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.float32, torch.float16])
def test_masks_of_any_type_and_size_take_torchvisions_pixels(root, dtype):
    def make(transform, image, index):
        levels = torch.randint(2 if dtype == torch.bool else 99, (2, 1, *image.size[::-1]))
        return transform(image, Mask(levels, dtype=dtype))

    steps = [v2.RandomResize(5, 400), v2.Pad(1, 1), v2.ScaleJitter((150, 150)), v2.ToImage()]
    assert_compiled_like_pytorch(Objects(root, steps, make))


def test_a_mask_may_have_another_size_where_torchvision_allows_it(root):
    def make(transform, image, index):
        return transform(image, Mask(torch.randint(9, (7, 5))))

    assert_compiled_like_pytorch(Objects(root, [v2.Resize((9, 9)), v2.ToImage()], make))
    with pytest.raises(ValueError, match="multiple HxW"):
        next(iter(DataLoader(Objects(root, [v2.RandomCrop(4), v2.ToImage()], make))))


def test_tensors_have_their_own_fill_and_types(root):
    types = {tv_tensors.Image: torch.float32, Mask: torch.int64, "others": None}
    steps = [
        v2.ToImage(),
        v2.RandomZoomOut({tv_tensors.Image: (123, 117, 104), "others": 3}),
        v2.RandomIoUCrop(),
        v2.SanitizeBoundingBoxes(labels_getter=lambda sample: [sample[1]["labels"]]),
        v2.ToDtype(types, scale=True),
        v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1]),
        v2.ToPureTensor(),
        v2.RandomHorizontalFlip(),
    ]
    assert_compiled_like_pytorch(Objects(root, steps), num_workers=1)


def test_colours_change_only_the_image(root):
    steps = [v2.RandomCrop(16), v2.RandomPhotometricDistort(p=1), v2.ToImage()]
    (image, target), (real_image, real_target) = next(both(Objects(root, steps)))
    assert_same(target, real_target)
    assert image.shape == real_image.shape
    assert not torch.equal(image.cpu(), real_image)


def in_a_dict(transform, image, index):
    return transform({"image": image, **target_for(image.size[::-1], index)})


def with_area(transform, image, index):
    image, target = with_target(transform, image, index)
    return image, {**target, "area": target["masks"].sum((1, 2))}


def as_pixels(transform, image, index):
    pixels = v2.functional.pil_to_tensor(Image.fromarray(picture(20, 24 + index, 3)))
    return transform(pixels, target_for(tuple(pixels.shape[1:]), index))


def two_views(transform, image, index):
    return with_target(transform, image, index), with_mask(transform, image, index)


class Preset:
    def __init__(self, steps):
        self.transforms = v2.Compose(steps)

    def __call__(self, image, target):
        return self.transforms(image, target)


@pytest.mark.parametrize("make", [in_a_dict, with_area, as_pixels, two_views])
def test_samples_keep_their_structure(root, make):
    assert_compiled_like_pytorch(Objects(root, CROPPED, make))


def test_a_result_may_go_into_another_deferred_transform(root):
    def make(transform, image, index):
        image, target = with_target(transform, image, index)
        return defer(v2.Pad(2))(image), target

    assert_compiled_like_pytorch(Objects(root, CROPPED, make))


def test_a_sample_without_parts_is_compiled_as_an_image_is(root):
    steps = [v2.Resize(9), v2.ClampBoundingBoxes(), v2.ToImage()]
    assert_compiled_like_pytorch(Objects(root, steps, lambda t, image, i: t(image, i)))


def test_a_sample_may_have_no_objects(root):
    def make(transform, image, index):
        size = image.size[::-1]
        boxes = BoundingBoxes(torch.empty(0, 4), format="XYXY", canvas_size=size)
        masks = Mask(torch.empty(0, *size, dtype=torch.uint8))
        return transform(image, {"boxes": boxes, "masks": masks, "labels": torch.empty(0)})

    assert_compiled_like_pytorch(
        Objects(root, [*MOVES["jitter"], *MOVES["zoom"], v2.ToImage()], make)
    )


def test_a_collate_function_may_need_the_pixels(root):
    def collate(samples):
        images, targets = unzip(samples)
        return torch.cat(images).flip(0), targets

    assert_compiled_like_pytorch(Objects(root, CROPPED), collate_fn=collate, num_workers=1)


def test_the_users_own_steps_need_not_cost_the_pixels(root):
    def rename(image, target):
        return image, {"size": image.size, **target}

    steps = [rename, Preset(CROPPED), lambda image, target: (image, target["boxes"])]
    assert_compiled_like_pytorch(Objects(root, steps))


def two_images(transform, image, index):
    return transform(image, Image.new("L", image.size), boxes_in(image.size[::-1], index))


def labels_first(transform, image, index):
    return transform(torch.zeros(1, *image.size[::-1]), image, boxes_in(image.size[::-1], index))


class Outline(tv_tensors.TVTensor):
    pass


class Seeding:
    def __init__(self):
        flips = [v1.RandomHorizontalFlip(1), v1.RandomVerticalFlip(1)]
        self.steps = v1.Compose([v1.RandomChoice(flips), v1.PILToTensor()])

    def __call__(self, *images):
        seed = random.random()
        results = []
        for image in images:
            random.seed(seed)
            results.append(self.steps(image))
        return results


UNCOMPILED = {
    "2 images": (
        Seeding(),
        lambda t, image, i: t(image, Image.fromarray(picture(9, 9, 1)[..., 0])),
    ),
    "ElasticTransform": (
        [v2.RandomCrop(16), v2.ElasticTransform(sigma=1.0), *CROPPED],
        with_target,
    ),
    "has 2 images": (CROPPED, two_images),
    "tensor before": ([v2.PILToTensor(), v2.RandomCrop(9)], labels_first),
    "NumPy array": (CROPPED, lambda t, image, i: t(image, np.zeros(image.size[::-1]))),
    "Outline": (CROPPED, lambda t, image, i: t(image, torch.ones(2).as_subclass(Outline))),
    "uses an image's pixels": ([Preset(CROPPED), lambda x, y: (x.flip(0), y)], with_target),
}


@pytest.mark.parametrize("cause", UNCOMPILED)
def test_what_is_not_compiled_is_right_and_warns_once(root, cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HeadraceWarning)
        loader = assert_like_pytorch(Objects(root, *UNCOMPILED[cause]), 3, collate_fn=unzip)
    assert len(caught) == 1
    assert cause in loader.explain()


def test_only_the_images_of_uncompiled_samples_go_to_the_device(root):
    steps = [*CROPPED, v2.ToPureTensor(), lambda image, target: (image, target)]
    with session.within(session.Session()):
        job = JobMaker(DataLoader(Objects(root, steps), 2, collate_fn=unzip), "raise")[[0, 1]]
    assert [stack.shape for stack in job.finished] == [(2, 3, 16, 16)]
    assert type(job.batch[1][0]["masks"]) is torch.Tensor


@pytest.mark.filterwarnings("ignore::headrace.errors.HeadraceWarning")
def test_torchvisions_own_errors_are_raised(root):
    for step, make, error in [
        (v2.RandAugment(), with_target, "not supported by"),
        (v2.RandomIoUCrop(), with_mask, "requires input sample"),
        (v2.Pad(2, (1, 2, 3)), with_mask, "Non-scalar fill"),
        (v2.Pad(2, padding_mode="edge"), with_target, "not supported"),
    ]:
        with pytest.raises((TypeError, ValueError), match=error):
            next(iter(DataLoader(Objects(root, [step, v2.ToImage()], make), collate_fn=unzip)))


@pytest.mark.parametrize("kept_bytes", [5, -30], ids=["header", "pixels"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_file_goes_with_its_labels(tmp_path, kept_bytes, workers):
    def make(transform, image, index):
        levels = v2.functional.pil_to_tensor(Image.open(clean.paths[index]).convert("RGB"))
        return transform(image, Mask(levels))

    clean = Objects(write_folder(tmp_path / "clean", COUNT), CROPPED)
    dataset = Objects(write_folder(tmp_path / "damaged", COUNT), CROPPED, make)
    dataset.paths[3].write_bytes(dataset.paths[3].read_bytes()[:kept_bytes])
    loader = DataLoader(dataset, 3, num_workers=workers, on_error="drop", device="cpu")
    images, masks = (torch.cat(each) for each in unzip(loader))
    assert len(images) == COUNT - 1
    assert torch.equal(images, masks)
    assert [bad.source for bad in loader.bad_samples] == [str(dataset.paths[3])]


@pytest.mark.parametrize("kept_bytes", [5, -30], ids=["header", "pixels"])
def test_a_sample_that_stands_in_for_a_bad_one_is_a_copy(tmp_path, kept_bytes):
    dataset = Objects(write_folder(tmp_path, 2), CROPPED)
    dataset.paths[0].write_bytes(dataset.paths[0].read_bytes()[:kept_bytes])
    ((stand_in, sample),) = DataLoader(dataset, 2, collate_fn=list, on_error="skip")
    assert_same(stand_in, sample)
    before = copy.deepcopy(sample)
    for tensor in stand_in[0], stand_in[1]["boxes"], stand_in[1]["masks"]:
        tensor.add_(1)
    assert_same(sample, before)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "avif"])
def test_labels_stay_on_an_image_with_an_orientation(tmp_path, kind):
    (tmp_path / "all").mkdir()
    for orientation in 3, 6, 7:
        (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
        Image.fromarray(picture(20, 31, 3)).save(tmp_path / f"all/{orientation}.{kind}", exif=exif)
    assert_compiled_like_pytorch(Objects(tmp_path, CROPPED))


def test_a_resumed_loader_moves_its_samples_alike(root):
    def make():
        return DataLoader(Objects(root, CROPPED), 2, True, num_workers=1, collate_fn=unzip)

    loop = iter(loader := make())
    next(loop)
    (resumed := make()).load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(loop))
