"""Data-parallel jobs: real processes on loopback, and each launcher's variables."""

import json
import os
import subprocess
import sys
import threading
import time
import warnings

import pytest
from archives import write_tar
from frameworks import need, plugin
from helpers import ROOT, encode, picture, put, python, shell
from servers import free_port

import headrace.experimental.dynamic as ndd
from headrace import Pipeline, _native, fn
from headrace._base import cgroup
from headrace._base import ranks as job_ranks
from headrace._formats.archives.tar import Tar
from headrace.errors import ArgumentError, HeadraceWarning


def reader(root, batch_size=2, **arguments):
    with Pipeline(batch_size) as pipe:
        pipe.set_outputs(*fn.readers.file(file_root=root, name="Reader", **arguments))
    pipe.build()
    return pipe


@pytest.fixture
def launch(monkeypatch):
    def set_variables(variables):
        for pair in variables.split():
            monkeypatch.setenv(*pair.split("="))

    return set_variables


@pytest.fixture(autouse=True)
def cgroups(tmp_path, monkeypatch):
    """This machine's own quota has no say."""
    monkeypatch.setattr(cgroup, "_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(cgroup, "_OWN_GROUPS", tmp_path / "cgroup/own")
    return tmp_path / "cgroup"


SLURM = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=1 SLURM_NODEID=2"


@pytest.mark.parametrize(
    ("variables", "shard", "local_rank", "threads"),
    [
        ("", (0, 1), None, 12),
        ("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", (5, 8), 1, 3),
        (f"{SLURM} SLURM_STEP_TASKS_PER_NODE=2(x2),3", (5, 7), 1, 4),
        (f"{SLURM} RANK=1 WORLD_SIZE=2 LOCAL_RANK=0", (1, 2), 0, 12),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0", (0, 1), None, 12),
        ("PADDLE_TRAINER_ID=2 PADDLE_TRAINERS_NUM=3 PADDLE_LOCAL_SIZE=30", (2, 3), None, 1),
        ("PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", (2, 4), 0, 6),
        (f"{SLURM} PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=4", (2, 4), 0, 3),
        (f"{SLURM} PMI_RANK=5 PMI_SIZE=7", (5, 7), 1, 12),
        ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2", (1, 2), None, 12),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=4000", (0, 1), None, 12),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_ID=4294967290", (0, 1), None, 12),
        (f"{SLURM} SLURM_PTY_PORT=4000", (5, 7), 1, 12),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4", (3, 4), None, 12),
    ],
)
def test_launchers(photos, launch, monkeypatch, variables, shard, local_rank, threads):
    launch(variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12))
    pipe = reader(photos, shard_id="auto")
    meta = pipe.reader_meta("Reader")
    assert (meta["shard_id"], meta["number_of_shards"], meta["pad_last_batch"]) == (*shard, True)
    assert (job_ranks.local_rank(), pipe.num_threads) == (local_rank, threads)


@pytest.mark.parametrize(
    ("own", "files", "variables", "threads"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, "", 3),
        ("0::/", {"cpu.max": "max 100000"}, "", 96),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, "", 2),
        ("0::/", {"cpu.max": "600000 100000"}, "RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2", 3),
        (
            "5:memory:/box\n4:cpu,cpuacct:/box",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            "",
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", 96),
    ],
)
def test_threads_follow_a_cgroups_quota(
    cgroups, launch, monkeypatch, own, files, variables, threads
):
    put(cgroups, {name: text + "\n" for name, text in {"own": own, **files}.items()})
    launch(variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    assert Pipeline(1).num_threads == threads


@pytest.mark.parametrize(("has_terminal", "shards"), [(True, 1), (False, 4)])
def test_a_tasks_child_is_alone_only_if_the_task_is_a_shell(photos, launch, has_terminal, shards):
    ends = os.openpty() if has_terminal else os.pipe()
    with subprocess.Popen(["sleep", "60"], stdin=ends[has_terminal]) as task:
        launch(f"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 SLURM_TASK_PID={task.pid}")
        meta = reader(photos, shard_id="auto").reader_meta("Reader")
        task.kill()
    for end in ends:
        os.close(end)
    assert meta["number_of_shards"] == shards


@pytest.mark.parametrize(
    ("variables", "arguments", "samples"),
    [
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", {}, 10),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 PMI_RANK=1 PMI_SIZE=2", {}, 10),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", {"shard_id": "auto"}, 5),
        ("RANK=0 WORLD_SIZE=2", {}, 5),
        ("RANK=0 WORLD_SIZE=2", {"train": False}, 10),
        ("RANK=0 WORLD_SIZE=2", {"train": False, "shard_id": "auto"}, 5),
        ("RANK=0 WORLD_SIZE=2", {"train": False, "num_shards": 2}, 5),
    ],
)
def test_when_an_image_loader_takes_a_shard(photos, launch, variables, arguments, samples):
    launch(variables)
    loader = plugin("pytorch").image_loader(photos, 4, size=4, device="cpu", **arguments)
    assert sum(len(labels) for _, labels in loader) == samples


@pytest.fixture
def start_group(monkeypatch):
    return lambda place: monkeypatch.setattr(
        job_ranks, "_from_torch", lambda: place and job_ranks.RankInfo(*place)
    )


@pytest.mark.parametrize("is_looked_at", [False, True])
def test_what_is_made_before_the_process_group_follows_it(photos, start_group, is_looked_at):
    pytorch, files = plugin("pytorch"), sorted(photos.rglob("*.jpg"))
    bare, served = (reader(None, files=files, shard_id="auto") for _ in range(2))
    iterator = pytorch.DALIGenericIterator(served, [("file", list), "n"], reader_name="Reader")
    loader = pytorch.image_loader(photos, 2, size=4, device="cpu")
    if is_looked_at:
        bare.run(), next(iterator), next(iter(loader))
    start_group((1, 2))
    assert bare.run()[1].as_array().ravel().tolist() == [5, 6]
    assert (len(iterator), len(loader)) == (3, 3)
    assert [int(n) for (batch,) in iterator for n in batch["n"]] == [5, 6, 7, 8, 9]
    start_group(None)
    assert (len(iterator), sum(len(labels) for _, labels in loader)) == (3, 5)


def test_cores_that_were_set_aside_for_a_rank_are_not_divided(launch, monkeypatch):
    launch("RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4")
    monkeypatch.setattr(os, "cpu_count", lambda: 24)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6))
    assert Pipeline(1).num_threads == 6


def test_eager_mode_takes_its_ranks_share_of_the_cores(launch, monkeypatch):
    launch("RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4")
    monkeypatch.setattr(os, "cpu_count", lambda: 24)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(24))
    assert ndd.get_num_threads() == 6


def test_a_serialized_pipeline_takes_the_rank_that_loads_it(photos, launch):
    stored = reader(photos, shard_id="auto").serialize()
    launch("RANK=1 WORLD_SIZE=2")
    assert Pipeline.deserialize(stored).reader_meta("Reader")["shard_id"] == 1


def test_a_rank_that_cannot_be_told(photos, launch):
    launch("WORLD_SIZE=2")
    with pytest.raises(ArgumentError, match="RANK is None and WORLD_SIZE is '2'"):
        reader(photos, shard_id="auto")
    launch("RANK=1")
    with pytest.raises(ArgumentError, match="num_shards=3, but the job has 2 ranks"):
        reader(photos, shard_id="auto", num_shards=3)
    with pytest.raises(ArgumentError, match='a number or "auto"'):
        reader(photos, shard_id="rank")


def test_unsharded_data_gets_one_warning(photos, launch):
    launch("RANK=1 WORLD_SIZE=2")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for arguments in ({}, {}, {"num_shards": 1}, {"shard_id": "auto"}):
            reader(photos, **arguments)
    (warning,) = caught
    assert warning.category is HeadraceWarning
    assert 'shard_id="auto"' in str(warning.message)


@pytest.mark.gpu
def test_the_gpu_follows_the_local_rank():
    code = """
import headrace.experimental.dynamic as ndd
from headrace import _native, fn, Pipeline
from headrace._cli.check.running import choose_device
from headrace.tensors import TensorGPU
with Pipeline(1) as pipe:
    pipe.set_outputs(fn.random.uniform(device="gpu"))
tensor = ndd.tensor([1]).gpu()
class Array:
    __cuda_array_interface__ = tensor.__cuda_array_interface__
found = {pipe.run()[0].device_id(), tensor.device.device_id, TensorGPU(Array()).device_id()}
print(*found | {choose_device("gpu", None).id}, 3 % _native.gpu_count())
"""
    output = python(code, RANK=3, WORLD_SIZE=4, LOCAL_RANK=3)
    found, expected = output.splitlines()[-1].split()
    assert found == expected


@pytest.mark.gpu
def test_an_image_loader_chooses_the_local_ranks_gpu(photos, launch, monkeypatch):
    """PyTorch's part is played, so that its build for the CPU will do."""
    cuda, count = need("torch").cuda, _native.gpu_count()
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    last = count - 1
    for local_rank, current, expected in [(1, 0, 1 % count), (count, 0, 0), (count, last, last)]:
        launch(f"RANK=1 WORLD_SIZE=2 LOCAL_RANK={local_rank}")
        monkeypatch.setattr(cuda, "current_device", lambda current=current: current)
        loader = plugin("pytorch").image_loader(photos, 2, size=8)
        assert [output.device_id() for output in loader.pipeline.run()] == [expected] * 2
        loader.close()


@pytest.mark.real_gpu
def test_an_image_loader_on_local_rank_1_gives_cuda_tensors(photos, launch):
    """With one GPU, the ranks share it."""
    torch, image_loader = need("torch"), plugin("pytorch").image_loader
    launch("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1")
    expected = torch.device("cuda", 1 % torch.cuda.device_count())
    on_cpu = image_loader(photos, 2, False, 8, device="cpu")
    batches = list(zip(image_loader(photos, 2, False, 8), on_cpu, strict=True))
    assert sum(len(labels) for (_, labels), _ in batches) == 10
    for found, wanted in batches:
        assert [tensor.device for tensor in found] == [expected] * 2
        torch.testing.assert_close([tensor.cpu() for tensor in found], list(wanted))


def test_an_archive_is_walked_once_for_all_who_wait(tmp_path, monkeypatch):
    write_tar(tmp_path / "a.tar", [("0.txt", b"x")])
    time.sleep(0.05)  # a file that has just changed is not cached
    walks, scan, sizes = [], Tar.scan, []
    monkeypatch.setattr(Tar, "scan", lambda *a: walks.append(time.sleep(0.2)) or scan(*a))

    def start():
        with Pipeline(1) as pipe:
            pipe.set_outputs(fn.readers.webdataset(paths=tmp_path / "a.tar", ext="txt", name="R"))
        sizes.append(pipe.epoch_size("R"))

    threads = [threading.Thread(target=start) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(walks), sizes) == (1, [1, 1, 1])


def numbered(root, count, broken=()):
    for number in range(count):
        (root / f"{number:02}").mkdir(parents=True)
        data = b"broken" if number in broken else encode(picture(8, 8))
        (root / f"{number:02}/a.jpg").write_bytes(data)


def test_torchrun_on_three_ranks_and_then_on_two(tmp_path):
    numbered(tmp_path / "many", 17, broken=[4])
    numbered(tmp_path / "few", 2, broken=[0])

    def torchrun(ranks):
        options = f"--nproc-per-node={ranks} --master-addr=127.0.0.1 --master-port={free_port()}"
        command = sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"
        program = ROOT / "tests/support/programs/torch_ranks.py"
        shell(*command, *options.split(), program, tmp_path, GLOO_SOCKET_IFNAME="lo")
        return json.loads((tmp_path / "result.json").read_text())

    first, second = torchrun(3), torchrun(2)
    good = [number for number in range(17) if number != 4]
    assert sorted(first["dropping"] + second["dropping"]) == sorted(first["loader"]) == good
    assert len(first["dropping"]) in (5, 6)
    assert set(first["early"]) == set(good)
    assert len(first["early"]) <= 18
    alone = plugin("pytorch").image_loader(tmp_path / "many", 2, size=4, device="cpu", seed=0)
    with pytest.raises(ArgumentError, match="other seeds"):
        alone.load_state_dict(first["states"][0])
    assert (first["few"], second["few"]) == ([1, 1], [1, 1])
    assert first["threads"] == max(min(len(os.sched_getaffinity(0)) // 3, 8), 1)


def last_lines(commands, environments):
    """Runs the ranks side by side. Each prints JSON at its end."""
    ranks = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        for command, environment in zip(commands, environments, strict=True)
    ]
    try:
        return [json.loads(rank.communicate(timeout=100)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


JAX_RANK = """
import sys, jax
root, port, rank = sys.argv[1:]
jax.config.update("jax_cpu_collectives_implementation", None)
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
from headrace import Pipeline, fn
from headrace.plugin.jax import DALIGenericIterator
from headrace.plugin.base_iterator import LastBatchPolicy
with Pipeline(2) as pipe:
    pipe.set_outputs(fn.readers.file(file_root=root, shard_id="auto", name="R")[1])
policy = LastBatchPolicy.PARTIAL
loader = DALIGenericIterator(pipe, ["y"], reader_name="R", last_batch_policy=policy)
print([batch["y"].ravel().tolist() for batch in loader])
"""


def test_jax_processes(tmp_path):
    numbered(tmp_path, 5)
    command = [sys.executable, "-c", JAX_RANK, tmp_path, str(free_port())]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    outputs = last_lines([[*command, rank] for rank in "01"], [environment] * 2)
    assert outputs == [[[0, 1], []], [[2, 3], [4]]]


PADDLE_RANK = """
import json, os, sys, warnings, paddle
paddle.distributed.init_parallel_env()
del os.environ["PADDLE_TRAINER_ID"], os.environ["PADDLE_TRAINERS_NUM"]  # the group alone must do
from headrace import Pipeline, fn
from headrace.plugin.paddle import DALIGenericIterator, LastBatchPolicy
def labels(**sharding):
    with Pipeline(2) as pipe:
        pipe.set_outputs(fn.readers.file(file_root=sys.argv[1], name="R", **sharding)[1])
    policy = LastBatchPolicy.PARTIAL
    return DALIGenericIterator(pipe, ["y"], reader_name="R", last_batch_policy=policy)
with warnings.catch_warnings(record=True) as caught:
    labels()
assert any("This job has 2 ranks" in str(warning.message) for warning in caught)
own = [paddle.to_tensor(batch["y"]).numpy().ravel().tolist() for batch, in labels(shard_id="auto")]
paddle.distributed.barrier()
print(json.dumps(own))
"""


def test_paddle_processes(tmp_path):
    need("paddle")
    numbered(tmp_path, 5)
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    environment = {
        **os.environ,
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_MASTER": addresses[0],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(addresses),
    }
    commands = [[sys.executable, "-c", PADDLE_RANK, tmp_path]] * 2
    own = [
        {**environment, "PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": address}
        for rank, address in enumerate(addresses)
    ]
    assert last_lines(commands, own) == [[[0, 1], []], [[2, 3], [4]]]
