"""The files that the manual's samples read."""

import json
import zipfile

import h5py
import numpy as np
import pyarrow as pa
from archives import write_tar, write_tfrecord
from audio_files import clip, encode_audio
from caffe_files import datum, write_lmdb
from helpers import encode, picture, put
from table_files import media, write_parquet
from video_files import encode_video
from volume_files import medical_files

DALI_PROGRAM = b"""
import nvidia.dali
assert nvidia.dali.Pipeline.__module__.startswith("headrace")
"""


def _coco():
    image = {"id": 1, "file_name": "0.jpg", "height": 48, "width": 64}
    shape = {"bbox": [4, 4, 20, 10], "segmentation": [[4, 4, 24, 4, 24, 14]]}
    thing = {"id": 1, "image_id": 1, "category_id": 1, **shape}
    return json.dumps({"images": [image], "annotations": [thing], "categories": [{"id": 1}]})


def _yolo(jpegs):
    settings = b"train: images/train\nval: images/val\nnames: [cat, dog]\n"
    files = {"data.yaml": settings + b"kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\n"}
    for i, jpeg in enumerate(jpegs):
        name = f"{'train' if i < 8 else 'val'}/{i}"
        files[f"images/{name}.jpg"] = jpeg
        files[f"labels/{name}.txt"] = b"%d .5 .5 .6 .6 .5 .6 2 .6 .4 2 .4 .4 2\n" % (i % 2)
    return files


def _fits():
    """An empty primary HDU and two images. Importing astropy would slow every page down."""

    def header(**cards):
        lines = (f"{name:8}= {value:>20}".ljust(80) for name, value in cards.items())
        return ("".join(lines) + "END").ljust(2880).encode()

    shape = {"NAXIS": 2, "NAXIS1": 48, "NAXIS2": 30, "PCOUNT": 0, "GCOUNT": 1}
    image = header(XTENSION="'IMAGE   '".ljust(20), BITPIX=16, **shape) + bytes(2880)
    return header(SIMPLE="T", BITPIX=8, NAXIS=0, EXTEND="T") + 2 * image


def _write_guides_data(data, jpegs):
    utterance = {"audio_filepath": "speech/yes/0.flac", "duration": 1, "text": "yes"}
    files = {
        "utterances.jsonl": json.dumps(utterance).encode(),
        "signs/data.yaml": b"train: images\nnames: [stop]\n",
        "signs/images/0.jpg": jpegs[0],
        "signs/labels/0.txt": b"0 .5 .5 .6 .6\n",
        "streets/images/0.jpg": jpegs[0],
        "streets/masks/0.png": encode(np.zeros((48, 64), np.uint8), "PNG"),
    }
    put(data, files)
    (data / "pairs").mkdir()
    photo, caption = encode(picture(120, 160)), "A dog on a beach"
    row = {"image": [photo], "caption": [caption], "height": [120], "width": [160]}
    write_parquet(data / "pairs/curated.parquet", pa.table(row))
    write_tar(data / "pairs/web-000.tar", [("0.jpg", photo), ("0.txt", caption.encode())])


def write_data(folder):
    jpegs = [encode(picture(48 + 2 * i, 64 - i, seed=i)) for i in range(10)]
    photos = {f"{'cats' if i < 5 else 'dogs'}/{i}.jpg": jpeg for i, jpeg in enumerate(jpegs)}
    parts = "train", "val", "depth"
    files = {
        **{f"data/{part}/{name}": photos[name] for part in parts for name in photos},
        **{f"data/scraped/{name}": jpeg for name, jpeg in photos.items()},
        "data/scraped/cats/3.jpg": jpegs[3][:-400],
        "data/scraped/dogs/7.jpg": b"<!DOCTYPE html><html><body>Not found</body></html>",
        "data/speech/yes/0.flac": encode_audio(clip(16000), "FLAC"),
        "data/videos/swimming/0.mp4": encode_video(frames=32),
        "data/masks/0.png": encode(np.zeros((48, 64), np.uint8), "PNG"),
        "data/sky/0.fits": _fits(),
        "data/stickers/0.gif": encode(picture(48, 64), "GIF"),
        "data/coco/train2017/0.jpg": jpegs[0],
        "data/coco/instances_train2017.json": _coco().encode(),
        **medical_files(),
        **{f"data/pets/{name}": content for name, content in _yolo(jpegs).items()},
        "train.py": DALI_PROGRAM,
        "package/train.py": DALI_PROGRAM,
    }
    put(folder, files)

    _write_guides_data(folder / "data", jpegs)
    (folder / "data/scans").mkdir()
    np.save(folder / "data/scans/0.npy", np.zeros((130, 130, 130), np.uint8))
    with h5py.File(folder / "data/scans.h5", "w") as scans:
        scans["images"] = np.stack([picture(48, 64, seed=i) for i in range(10)])
        scans["labels"] = np.arange(10) % 2
    (shards := folder / "data/shards").mkdir()
    for i, jpeg in enumerate(jpegs[:2]):
        write_tar(shards / f"train-{i:03}.tar", [(f"{i}.jpg", jpeg), (f"{i}.cls", b"7")])
    (folder / "data/notes").mkdir()
    notes = [(f"{i}.json", json.dumps({"score": i / 9}).encode()) for i in range(10)]
    images = [(f"{i}.jpg", jpeg) for i, jpeg in enumerate(jpegs)]
    write_tar(folder / "data/notes/train.tar", sorted(notes + images))
    example = {"image/encoded": jpegs[0], "image/class/label": 7, "boxes": [0.1, 0.1, 0.5, 0.5]}
    write_tfrecord(shards / "train-000.tfrecord", [example])
    write_lmdb(folder / "data/train_lmdb", [datum(jpeg, 7) for jpeg in jpegs])
    (tables := folder / "data/tables").mkdir()
    rows = {"image": media(jpegs), "caption": list(photos), "label": np.arange(10) // 5}
    write_parquet(tables / "train-000.parquet", pa.table(rows | {"width": range(64, 54, -1)}))
    lines = (f"../train/{name},{name[:3]},{i or ''}\n" for i, name in enumerate(photos))
    (tables / "photos.csv").write_text("path,species,weight\n" + "".join(lines))
    with zipfile.ZipFile(folder / "data/photos.zip", "w") as archive:
        for name, jpeg in photos.items():
            archive.writestr(f"train/{name}", jpeg)
    return folder
