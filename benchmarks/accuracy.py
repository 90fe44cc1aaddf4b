"""Scores a pretrained ResNet-18 on the same files, fed by image_loader and by Pillow.

FOLDER has images of all 1,000 ImageNet classes. The name of each file, or of its folder, starts
with the class's WordNet number, as in n01440764_tench.JPEG. It fails if the scores differ by more
than half a point. It needs `safetensors`, and `huggingface_hub` to download the weights.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from recipes import find_jpegs
from safetensors.torch import load_file
from torch.nn import functional

from headrace.plugin.pytorch import image_loader

MODEL = "timm/resnet18.a1_in1k"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
BATCH, RESIZE, CROP = 50, 256, 224


def resnet18(weights, x):
    def convolve(x, name, norm, stride=1):
        kernel = weights[f"{name}.weight"]
        parts = ("running_mean", "running_var", "weight", "bias")
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        if halves:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + convolve(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def with_pillow(path):
    """Resize(256), CenterCrop(224), ToTensor and Normalize, as torchvision has them."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    size = [RESIZE * side // min(image.size) for side in image.size]
    left, top = (round((side - CROP) / 2) for side in size)
    image = image.resize(size, Image.BILINEAR).crop((left, top, left + CROP, top + CROP))
    return torch.from_numpy((np.asarray(image, np.float32) / 255 - MEAN) / STD).permute(2, 0, 1)


def link_into_classes(folder, root):
    """Gives the links in the order that image_loader reads them."""
    for number, path in enumerate(map(Path, find_jpegs(folder))):
        if not (found := re.match(r"n\d{8}", path.parent.name) or re.match(r"n\d{8}", path.name)):
            sys.exit(f"Neither {path} nor its folder is named after a class.")
        (root / found[0]).mkdir(exist_ok=True)
        (root / found[0] / f"{number}.jpg").symlink_to(path.absolute())
    return sorted(root.glob("*/*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--weights", help=f"the model.safetensors of {MODEL}, if it is at hand")
    options = parser.parse_args()
    if not options.weights:
        from huggingface_hub import hf_hub_download

        options.weights = hf_hub_download(MODEL, "model.safetensors")
    weights = load_file(options.weights, options.device)

    steps = []
    with tempfile.TemporaryDirectory() as root:
        files = link_into_classes(options.folder, Path(root))
        loader = image_loader(root, BATCH, train=False, size=CROP, device=options.device)
        if len(loader.classes) != len(weights["fc.bias"]):
            sys.exit(f"{len(loader.classes)} classes are too few to tell their numbers by name.")
        for index, (images, labels) in enumerate(loader):
            theirs = torch.stack([with_pillow(f) for f in files[index * BATCH :][:BATCH]])
            guesses = [resnet18(weights, x).argmax(1) for x in (images, theirs.to(images.device))]
            steps.append(torch.stack([labels, *guesses]))
    labels, ours, theirs = torch.cat(steps, 1)
    scores = [100 * int((guesses == labels).sum()) / len(labels) for guesses in (ours, theirs)]
    print(f"{MODEL} on {len(labels):,} images, decoded on the {loader.pipeline.stats()['device']}")
    print(f"top-1: Headrace {scores[0]:.2f}%, Pillow {scores[1]:.2f}%")
    print(f"The guesses differ for {int((ours != theirs).sum()):,} images.")
    if round(abs(scores[0] - scores[1]), 6) > 0.5:
        sys.exit("The scores differ by more than half a point.")


if __name__ == "__main__":
    main()
