"""Feeds a single-shot detector from COCO data: crops that keep boxes, then anchor matching."""

import argparse

import numpy as np

from headrace import fn, pipeline_def, types


def square_anchors(cells):
    """Left, top, right and bottom of a square around each cell of a grid."""
    centres = (np.indices((cells, cells)).reshape(2, -1).T + 0.5) / cells
    return np.hstack([centres - 1 / cells, centres + 1 / cells])


@pipeline_def(batch_size=8, num_threads=4, seed=1)
def training_input(folder, annotations, device="cpu"):
    jpegs, boxes, labels = fn.readers.coco(
        file_root=folder,
        annotations_file=annotations,
        ltrb=True,
        ratio=True,
        skip_empty=True,
    )
    start, size, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        thresholds=[0, 0.3, 0.5],
        scaling=[0.3, 1],
        aspect_ratio=[0.5, 2],
        num_attempts=50,
    )
    decoder = "mixed" if device == "gpu" else "cpu"
    images = fn.resize(fn.decoders.image_slice(jpegs, start, size, device=decoder), size=[300, 300])
    # One coin for both keeps the boxes on their objects.
    coin = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=coin, mean=128, std=64, dtype=types.FLOAT16)
    boxes = fn.bb_flip(boxes, horizontal=coin, ltrb=True)
    anchors = np.vstack([square_anchors(cells) for cells in (19, 10, 5, 3)])
    return images, *fn.box_encoder(boxes, labels, anchors=anchors.ravel(), device=device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="the folder of the images")
    parser.add_argument("annotations", help="a file such as instances_train2017.json")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()
    pipe = training_input(options.images, options.annotations, options.device)
    images, boxes, labels = (batch.as_cpu().as_array() for batch in pipe.run())
    print(f"images {images.shape}, boxes {boxes.shape}")
    print(f"anchors with an object: {np.count_nonzero(labels, axis=1).tolist()}")
