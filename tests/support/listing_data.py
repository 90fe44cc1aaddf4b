"""Folders and lists that checkpoints of version 1 knew by other rules.

They are in formats that no encoder has a say in, since a checkpoint knows a data set by its bytes.
"""

import numpy as np
from helpers import npy, put

from headrace import fn


def ppm(level):
    return b"P6\n2 2\n255\n" + bytes([level] * 12)


def y4m(level):
    return b"YUV4MPEG2 W16 H16 F25:1 C420jpeg\n" + (b"FRAME\n" + bytes([level] * 384)) * 3


def write_data_sets():
    places = [".cache/1", "__MACOSX/2", "a/3", "a/10", "a/deep/4", "b/5", "b/.6"]
    for n, place in enumerate(places):
        array = npy(np.uint8([n]))
        put("tree", {f"{place}.ppm": ppm(n), f"{place}.npy": array, f"{place}.y4m": y4m(n)})
    put("tree", {"blank.tsv": "f\tx\ty\na/3.ppm\t1\t\nb/5.ppm\t\t2\n"})
    put("tree", {"ids.csv": "a/3.ppm,16777217\nb/5.ppm,0.5\n"})
    put("tree", {"videos.tsv": "a/3.y4m\t\t1\nb/5.y4m\t2\t\t1\n"})
    for n, stem in enumerate(["a", "a_1", "a_2", "b", "b_1"]):
        put(".", {f"images/{stem}.ppm": ppm(n), f"masks/{stem}_mask.ppm": ppm(n)})


def changed_readers():
    readers, clips = fn.readers, {"sequence_length": 1, "file_list_frame_num": True}
    return (
        readers.file(file_root="tree", random_shuffle=True, seed=1)[1],
        readers.numpy(file_root="tree", random_shuffle=True, seed=2),
        readers.sequence(file_root="tree", sequence_length=1)[0, 0, 0, 0],
        readers.video(file_root="tree", **clips)[1],
        readers.video(file_list="tree/videos.tsv", **clips)[1],
        readers.file(file_list="tree/blank.tsv", seed=3)[1],
        readers.file(file_list="tree/ids.csv", seed=4)[1],
        readers.file(files=["tree/a/3.ppm", "tree/b/5.ppm"], labels=[16777217, 0.5], seed=5)[1],
    )


def images_and_masks(**arguments):
    return [
        fn.decoders.image(fn.readers.file(file_root=root, random_shuffle=True, **arguments)[0])[
            0, 0, 0
        ]
        for root in ("images", "masks")
    ]


def numbers(pipe):
    return [output.as_array().ravel().tolist() for output in pipe.run()]
