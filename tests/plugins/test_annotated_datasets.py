"""torchvision's COCO and VOC data sets in the DataLoader, beside PyTorch's loader."""

import json

import pytest
from frameworks import need
from helpers import encode, picture, put
from PIL import Image
from torch_datasets import torch, write_folder
from torchvision import datasets
from torchvision.transforms import v2
from tv_samples import CROPPED, assert_compiled_like_pytorch, boxes_in, unzip

from headrace.plugin.pytorch import DataLoader

data = torch.utils.data
pytestmark = [
    pytest.mark.filterwarnings("error::headrace.errors.HeadraceWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
COUNT = 6


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"), COUNT)


@pytest.fixture(scope="module")
def coco(root, tmp_path_factory):
    need("pycocotools")
    images, objects = [], []
    for number, path in enumerate(sorted(root.glob("*/*"))):
        width, height = Image.open(path).size
        name = str(path.relative_to(root))
        images.append({"id": 10 + number, "file_name": name, "width": width, "height": height})
        for x, y, w, h in boxes_in((height, width), number, "XYWH").tolist():
            shape = {"bbox": [x, y, w, h], "segmentation": [[x, y, x + w, y, x, y + h]]}
            ids = {"id": len(objects), "image_id": 10 + number, "category_id": len(objects) % 4}
            objects += [shape | ids] * (number != 4)
    file = tmp_path_factory.mktemp("coco") / "instances.json"
    file.write_text(json.dumps({"images": images, "annotations": objects}))
    return lambda **transforms: datasets.CocoDetection(root, file, **transforms)


def test_coco_needs_only_the_import(coco):
    keys = "boxes", "labels", "masks", "image_id"
    whole = datasets.wrap_dataset_for_transforms_v2(coco(transforms=v2.Compose(CROPPED)), keys)
    parts = data.Subset(whole, [5, 0, 1]) + data.Subset(whole, [2, 3])
    assert_compiled_like_pytorch(parts, num_workers=1, shuffle=True)
    # Its image without annotations has nothing to follow, and so has Headrace's own draws.
    images, targets = next(iter(DataLoader(whole, COUNT, collate_fn=unzip)))
    assert targets[4] == {"image_id": 14}
    assert {image.shape for image in images} == {(3, 16, 16)}


def test_coco_may_transform_its_images_alone(coco):
    dataset = coco(transform=v2.Compose([v2.Resize(9), v2.ToImage()]), target_transform=len)
    assert_compiled_like_pytorch(dataset)


def test_a_subclass_that_loads_its_own_images_keeps_them(coco):
    class Upturned(datasets.CocoDetection):
        def _load_image(self, id):
            return super()._load_image(id).rotate(180)

    dataset = coco(transform=v2.ToImage())
    dataset.__class__ = Upturned
    assert_compiled_like_pytorch(dataset)


@pytest.mark.parametrize("kind", [datasets.VOCSegmentation, datasets.VOCDetection])
def test_voc_needs_only_the_import(tmp_path, kind):
    corners = "<xmin>2</xmin><ymin>3</ymin><xmax>15</xmax><ymax>19</ymax>"
    text = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
    files = {f"ImageSets/{task}/train.txt": b"0\n1\n2\n" for task in ("Main", "Segmentation")}
    for number in range(3):
        files[f"JPEGImages/{number}.jpg"] = encode(picture(20, 25 + number, 3), "jpeg")
        files[f"SegmentationClass/{number}.png"] = encode(picture(20, 25 + number, 1), "png")
        files[f"Annotations/{number}.xml"] = text.encode()
    put(tmp_path / "VOCdevkit/VOC2012", files)
    dataset = kind(tmp_path, transforms=v2.Compose(CROPPED))
    assert_compiled_like_pytorch(datasets.wrap_dataset_for_transforms_v2(dataset))
