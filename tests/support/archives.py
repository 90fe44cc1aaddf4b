"""Writes archives, with other libraries' code where there is any, and reads them back."""

import io
import struct
import tarfile

import numpy as np
from click.testing import CliRunner
from helpers import samples

import headrace
from headrace._cli import main

RECORDIO_MAGIC = struct.pack("<I", 0xCED7230A)


def write_tar(path, members, format=tarfile.GNU_FORMAT):
    """Each member is (name, bytes), or (name, type, target)."""
    with tarfile.open(path, "w", format=format) as archive:
        for name, *content in members:
            info = tarfile.TarInfo(name)
            if len(content) == 2:
                info.type, info.linkname = content
                archive.addfile(info)
            else:
                info.size = len(content[0])
                archive.addfile(info, io.BytesIO(content[0]))
    return path


def pairs(keys, size=1):
    """All pictures, and then their labels backwards."""
    return [
        *((f"{key}.jpg", f"picture {key}".encode() * size) for key in keys),
        *((f"{key}.json", f"label {key}".encode()) for key in reversed(keys)),
    ]


def write_tfrecord(path, examples):
    """Each example maps names to bytes, or to lists of bytes, ints or floats."""
    from tfrecord import TFRecordWriter

    def typed(value):
        first = value[0] if isinstance(value, list) and value else value
        return value, "byte" if isinstance(first, bytes) else "float" if type(
            first
        ) is float else "int"

    writer = TFRecordWriter(str(path))
    for example in examples:
        writer.write({name: typed(value) for name, value in example.items()})
    writer.close()
    return path


def write_recordio(path, records):
    """Each record is (bytes, a label or a list of them)."""
    with open(path, "wb") as file:
        for number, (image, label) in enumerate(records):
            many = isinstance(label, list)
            data = struct.pack("<IfQQ", len(label) if many else 0, 0 if many else label, number, 0)
            data += np.float32(label if many else []).tobytes() + image
            cuts = [i for i in range(0, len(data), 4) if data[i : i + 4] == RECORDIO_MAGIC]
            bounds = list(zip([0, *(cut + 4 for cut in cuts)], [*cuts, len(data)], strict=True))
            places = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
            for place, (begin, end) in zip(places, bounds, strict=True):
                file.write(RECORDIO_MAGIC + struct.pack("<I", place << 29 | end - begin))
                file.write(data[begin:end] + bytes(-(end - begin) % 4))
    return path


def index(path):
    assert CliRunner().invoke(main, ["index", str(path)]).exit_code == 0
    return path.with_suffix(".idx")


def reading(reader, batch_size=1, options=None, library=headrace, **arguments):
    options = {"num_threads": 2, "seed": 1, "device_id": None, **(options or {})}
    with library.Pipeline(batch_size, **options) as pipe:
        outputs = reader(name="Reader", **arguments)
        outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
        pipe.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
    return pipe


def take(pipe, count=None):
    """A tuple for each sample, of bytes for uint8 and of lists otherwise. By default, an epoch."""
    count, rows = count or pipe.epoch_size("Reader"), []
    while len(rows) < count:
        columns = [
            [s.tobytes() if s.dtype == np.uint8 else s.tolist() for s in samples(output)]
            for output in pipe.run()
        ]
        rows += zip(*columns, strict=True)
    return rows[:count]
