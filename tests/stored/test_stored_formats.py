"""What one release has stored, every later one must open, and go on with the same values.

Never edit these literals or the files in `stored`. For a new version, add samples beside them.
"""

import json
import pickle
import struct
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest
from archives import write_recordio, write_tar, write_tfrecord
from coco_files import write_coco
from helpers import build, samples, stored
from listing_data import ppm

import headrace.experimental.dynamic as ndd
from headrace import Pipeline, fn, tfrecord
from headrace.errors import HeadraceWarning
from headrace.plugin.pytorch import DALIGenericIterator, image_loader

ALPHABET = ascii_lowercase[:17]

CHECKPOINT_1 = (
    '{"format":"headrace checkpoint","version":1,"sha256":"a411b33c082d0c7c2098b9f42a240418eec9fa'
    'd459101018df22f32ddced5c33","content":{"seed":1,"batch_size":2,"progress":{"step":6,"positio'
    'n":12,"sources":{"places":[{"epoch":0,"iteration":6,"calls":0,"failed_calls":0},{"epoch":0,"'
    'iteration":6,"calls":3,"failed_calls":0}],"ended":null}},"keys":[["readers.file",98690291539'
    '39681519],["random.uniform",2053149681515146419]],"readers":[{"arguments":{"num_shards":1,"s'
    'hard_id":0,"stick_to_shard":false,"pad_last_batch":false,"random_shuffle":true,"shuffle_afte'
    'r_epoch":false,"shuffle_after_epoch_seed":null},"position":12,"data_set":{"samples":5,"listi'
    'ng":"8cbcf8ec15d6cfc6a3e52246ff2afb76","weights":null,"file_sizes":[1,1,1,1,1]}}],"source_ki'
    'nds":["callable of samples","iterable of batches"],"bad_samples":{"read":12,"bad":0,"samples'
    '":[]},"iterator":{"settings":{"size":-1,"reader_name":"Reader","last_batch_padded":false,"la'
    'st_batch_policy":"FILL"},"epoch_number":2,"batches_before":5,"batch_index":1,"skipped":0,"en'
    'ded":false}}}'
)

PIPELINE_1 = (
    '{"format":"headrace serialized pipeline","version":1,"sha256":"d844be299454443370114c219fe51'
    '1977e2cda869c2337d3c0df3bb007561680","content":{"arguments":{"batch_size":2,"num_threads":2,'
    '"device_id":null,"seed":1,"prefetch_queue_depth":1,"on_error":"raise","max_error_rate":0.01,'
    '"max_image_pixels":134217728,"fuse":true,"output_dtype":null,"output_ndim":null,"output_layo'
    'ut":null},"operators":[{"operator":"readers.file","device":"cpu","name":"Reader","preserve":'
    'false,"inputs":[],"constants":{"files":["a","b","c","d","e"],"random_shuffle":true},"variabl'
    'es":{}},{"operator":"cast","device":"cpu","name":null,"preserve":false,"inputs":[[0,0]],"con'
    'stants":{"dtype":{"enum":["DALIDataType","INT16"]}},"variables":{}},{"operator":"random.unif'
    'orm","device":"cpu","name":null,"preserve":false,"inputs":[],"constants":{"range":[0.0,1.0]}'
    ',"variables":{}},{"operator":"random.coin_flip","device":"cpu","name":null,"preserve":false,'
    '"inputs":[],"constants":{"shape":[3]},"variables":{"probability":[2,0]}},{"operator":"_const'
    'ant","device":"cpu","name":null,"preserve":false,"inputs":[],"constants":{"value":{"array":['
    '{"enum":["DALIDataType","FLOAT"]},[2],{"bytes":"AADAPwAAAEA="}]}},"variables":{}}],"outputs"'
    ":[[1,0],[3,0],[4,0]]}}"
)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ALPHABET:
        (tmp_path / name).write_text(name)


def read_letters():
    return fn.readers.file(files=list("abcde"), random_shuffle=True, name="Reader")[0]


def with_sources():
    return (
        read_letters(),
        fn.random.uniform(range=[0, 1000], dtype=np.int32),
        fn.external_source(lambda info: info.idx_in_epoch, batch=False),
        fn.external_source(np.arange(6).reshape(3, 2), cycle=True),
    )


def test_a_version_1_checkpoint():
    pipe = build(with_sources, batch_size=2, checkpoint=CHECKPOINT_1)
    iterator = DALIGenericIterator(pipe, list("abcd"), reader_name="Reader")
    assert [[x.ravel().tolist() for x in batch.values()] for (batch,) in iterator] == [
        [[97, 99], [656, 800], [12, 13], [0, 1]],
        [[101, 101], [849, 470], [14, 15], [2, 3]],
    ]


def test_a_version_1_pipeline():
    outputs = Pipeline.deserialize(PIPELINE_1).run()
    assert [output.as_array().ravel().tolist() for output in outputs] == [
        [98, 101],
        [1, 0, 1, 0, 1, 0],
        [1.5, 2.0, 1.5, 2.0],
    ]


def values(outputs):
    return [[sample.ravel().tolist() for sample in samples(output)] for output in outputs]


def letters(pipe, batches):
    return "".join(chr(code) for _ in range(batches) for (code,) in values(pipe.run())[0])


def rank(shard_id, num_shards, **options):
    sharding = {"shard_id": shard_id, "num_shards": num_shards, "pad_last_batch": True}
    return build(
        lambda: fn.readers.file(files=list(ALPHABET), random_shuffle=True, **sharding)[0],
        batch_size=2,
        seed=shard_id,
        **options,
    )


def test_checkpoints_in_the_middle_of_a_takeover():
    """Three ranks gave a batch each, and two took over and gave a batch each."""
    saved = [stored(f"checkpoint_1_takeover_rank_{number}") for number in range(2)]
    assert all('"takeover"' in checkpoint for checkpoint in saved)
    assert [letters(rank(n, 2, checkpoint=saved[n]), 6) for n in range(2)] == [
        "gbnnajmlknhb",
        "kdljiopqcgef",
    ]
    assert letters(rank(0, 1, checkpoint=saved), 10) == "gbnkdljjlnapbcofqjhd"


def write_data_sets(coco_width=5):
    """In formats that no encoder has a say in, since a checkpoint knows a data set by its bytes."""
    for folder in ("frames/0", "arrays", "coco"):
        Path(folder).mkdir(parents=True)
    for n in range(5):
        Path(f"frames/0/{n}.ppm").write_bytes(ppm(n))
        np.save(f"arrays/{n}.npy", np.uint8([n]))
        fields = b"RIFF", 38, b"WAVEfmt ", 16, 1, 1, 8000, 16000, 2, 16, b"data", 2, n
        Path(f"{n}.wav").write_bytes(struct.pack("<4sI8sIHHIIHH4sIh", *fields))
    clips = [{"audio_filepath": f"{n}.wav", "text": ALPHABET[n]} for n in range(5)]
    Path("clips.json").write_text("\n".join(map(json.dumps, clips)))
    frame = b"FRAME\n" + bytes(16 * 16 * 3 // 2)
    Path("clip.y4m").write_bytes(b"YUV4MPEG2 W16 H16 F25:1 C420jpeg\n" + frame * 5)
    write_tar("0.tar", [(f"{n}.bin", bytes([n])) for n in range(5)])
    write_tfrecord("0.tfrecord", [{"number": [n]} for n in range(5)])
    write_recordio("0.rec", [(bytes([n]), n) for n in range(5)])
    images = [
        {"id": n, "file_name": f"{n}.jpg", "height": 4, "width": coco_width} for n in range(5)
    ]
    boxes = [{"image_id": n, "category_id": 1, "bbox": [n, 0, 1, 1]} for n in range(5)]
    write_coco(Path("coco"), {"images": images, "categories": [{"id": 1}], "annotations": boxes})


def every_reader():
    shuffled, readers = {"random_shuffle": True}, fn.readers
    number = {"number": tfrecord.FixedLenFeature([1], tfrecord.int64, -1)}
    clips = {"filenames": ["clip.y4m"], "sequence_length": 1, "enable_frame_num": True}
    return (
        readers.file(files=list("abcde"), weights=[1, 2, 3, 4, 5])[1],
        readers.numpy(file_root="arrays", shuffle_after_epoch=True),
        readers.webdataset(paths="0.tar", ext="bin", **shuffled),
        readers.tfrecord(path="0.tfrecord", features=number, **shuffled)["number"],
        readers.mxnet(path="0.rec", **shuffled)[0],
        readers.coco(file_root="coco", annotations_file="coco/coco.json", **shuffled)[1][0, 0],
        readers.sequence(file_root="frames", sequence_length=1, **shuffled)[0, 0, 0, 0],
        readers.nemo_asr(manifest_filepaths="clips.json", read_idxs=True, **shuffled)[-1],
        readers.video(**clips, **shuffled)[-1],
    )


def numbers(pipe):
    return ["".join(str(int(x)) for (x,) in output) for output in values(pipe.run())]


def test_every_reader_knows_its_data_set_and_its_order():
    write_data_sets()
    resumed = build(every_reader, batch_size=4, checkpoint=stored("checkpoint_1_readers"))
    assert numbers(resumed) == [
        "0204",
        "1201",
        "4421",
        "3240",
        "2234",
        "3104",
        "0203",
        "1132",
        "0140",
    ]
    assert numbers(Pipeline.deserialize(stored("pipeline_1_readers"))) == [
        "2141",
        "4203",
        "1302",
        "1024",
        "1304",
        "2401",
        "1234",
        "4230",
        "3412",
    ]


def test_a_run_keeps_the_coco_box_that_lies_outside_its_image():
    write_data_sets(coco_width=4)
    resumed = build(every_reader, batch_size=4, checkpoint=stored("checkpoint_1_readers"))
    with pytest.warns(HeadraceWarning, match="earlier Headrace"):
        assert numbers(resumed)[5] == "3104"


def decoding_letters(**options):
    for n, name in enumerate("abde"):
        Path(name).write_bytes(ppm(n))
    return build(
        lambda: fn.decoders.image(fn.readers.file(files=list("abcde"))[0])[0, 0, 0],
        batch_size=4,
        on_error="skip",
        max_error_rate=1,
        **options,
    )


def test_a_checkpoint_with_a_bad_sample():
    pipe = decoding_letters(checkpoint=stored("checkpoint_1_bad_sample"))
    pipe.build()
    assert [Path(each.source).name for each in pipe.bad_samples] == ["c"]
    assert numbers(pipe) == ["3011"]


def test_a_pipeline_with_every_private_operator():
    """It has arithmetic, subscripts, nested branches, an early return, and auto_aug."""
    pipe = Pipeline.deserialize(stored("pipeline_1_private_operators"))
    pipe.feed_input("x", np.arange(48, dtype=np.uint8).reshape(4, 2, 2, 3) * 5, layout="HWC")
    assert values(pipe.run()) == [
        [[0], [-120], [40], [-200]],
        [[35, 40, 5, 10], [95, 100, 65, 70], [155, 160, 125, 130], [215, 220, 185, 190]],
        [[32, 32, 32], [144, 151, 138], [92, 83, 86], [230, 230, 230]],
    ]


def loader(kind, batch_size, **arguments):
    if kind == "tars":
        members = [[(f"{n}.ppm", ppm(n)), (f"{n}.cls", b"%d" % n)] for n in range(11)]
        source = write_tar("0.tar", [member for sample in members for member in sample])
    else:
        for n in range(11):
            Path(source := "folder", f"{n:02}").mkdir(parents=True, exist_ok=True)
            Path(source, f"{n:02}", "a.ppm").write_bytes(ppm(n))
    return image_loader(source, batch_size, size=2, device="cpu", num_threads=1, **arguments)


def two_loops(batches):
    return [[label for _, labels in batches for label in labels.tolist()] for _ in range(2)]


@pytest.mark.parametrize(
    ("name", "kind", "batch_size", "expected"),
    [
        ("folder", "folder", 3, [[5, 4, 9, 6, 8, 2, 3, 0], [5, 3, 10, 8, 1, 7, 9, 0, 4, 6, 2]]),
        ("tars", "tars", 3, [[5, 4, 9, 6, 8, 2, 3, 0], [5, 3, 10, 8, 1, 7, 9, 0, 4, 6, 2]]),
        ("takeover", "folder", 3, [[5, 7, 6, 0], [5, 3, 10, 8, 1, 7, 9, 0, 4, 6, 2]]),
        ("takeover", "folder", 2, [[5, 7, 6, 0], [5, 3, 10, 8, 1, 7, 9, 0, 4, 6, 2]]),
    ],
)
def test_an_image_loaders_state(name, kind, batch_size, expected):
    resumed = loader(kind, batch_size)
    resumed.load_state_dict(json.loads(stored(f"image_loader_1_{name}")))
    assert two_loops(resumed) == expected


def eager_objects():
    return ndd.readers.File(files=list("abcde"), random_shuffle=True), ndd.random.RNG()


def eager_draws(reader, rng):
    labels = np.asarray(reader(batch_size=2)[1]).ravel().tolist()
    drawn = ndd.random.uniform(range=[0, 1000], dtype=ndd.int32, rng=rng)
    return labels, drawn.item(), rng()


def test_an_eager_checkpoint():
    checkpoint, (reader, rng) = ndd.checkpoint.Checkpoint(), eager_objects()
    checkpoint.deserialize(stored("eager_checkpoint_1"))
    checkpoint.register(reader), checkpoint.register(rng, "rng")
    assert eager_draws(reader, rng) == ([0, 3], 135, 404545046)


def test_a_generators_state_as_text_and_as_a_pickle():
    state = "headrace rng 1: seed 7, position 3"
    pickled = (
        b"cheadrace._eager.rng\nRNG\np0\n(NVheadrace rng 1: seed 7, position 3\np1\ntp2\nRp3\n."
    )
    assert ndd.random.RNG(state=state)() == pickle.loads(pickled)() == 404545046
