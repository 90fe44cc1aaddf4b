"""What one release has stored, every later one must open. Never edit these literals."""

import numpy as np
import pytest
from helpers import build

from headrace import Pipeline, fn
from headrace.plugin.pytorch import DALIGenericIterator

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
    for name in "abcde":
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
