"""From a pipeline's outputs to a plan whose operators are ready to run."""

import functools
import itertools
from collections.abc import Sequence

from headrace import _native, _rng
from headrace._codecs.jpeg import libjpeg_problem
from headrace._cuda.device import choose_gpu
from headrace._graph.nodes import DataNode, Node, blaming
from headrace._graph.operator import Seeded, Setup
from headrace._plan.planner import Plan, edge_of, make_plan, needed_nodes
from headrace._primitives.kinds import Primitive
from headrace._runtime.bad_samples import BadSampleLog
from headrace.errors import ArgumentError, _warn


def _check_names(nodes: Sequence[Node]) -> None:
    named: dict[str, Node] = {}
    for node in nodes:
        if node.name and (first := named.setdefault(node.name, node)) is not node:
            with blaming(node.title, node.site):
                raise ArgumentError(
                    f"The name {node.name!r} is taken by {first.title} at {first.site}."
                )


def build_plan(
    outputs: Sequence[DataNode],
    recorded: Sequence[Node],
    *,
    batch_size: int,
    device_id: int | None,
    seed: int,
    max_image_pixels: int,
    fuse: bool,
    log: BadSampleLog,
) -> tuple[Plan, _native.Gpu | None]:
    nodes = needed_nodes(
        [*(data._node for data in outputs), *(node for node in recorded if node.preserve)]
    )
    _check_names(nodes)
    gpu = choose_gpu(device_id, wanted=any(node.device != "cpu" for node in nodes))
    operators = {node: node.instantiate() for node in nodes}
    # Only random operators are numbered, so that devices, transfers and fusion cannot move a key.
    numbers = itertools.count(1)
    for node, operator in operators.items():
        key = 0
        if isinstance(operator, Seeded):
            number = next(numbers)
            key = (
                _rng.derive(seed, number)
                if operator.seed is None
                else _rng.derive(operator.seed, 0)
            )
        with blaming(node.title, node.site):
            report_damage = functools.partial(log.report_damage, node.title)
            operator.prepare(Setup(batch_size, max_image_pixels, key, report_damage))
    pruned = [node for node in recorded if node not in operators]
    plan = make_plan(
        operators, [edge_of(data) for data in outputs], pruned, has_gpu=gpu is not None, fuse=fuse
    )
    if any(Primitive.DECODE in stage.primitives for stage in plan.stages) and (
        problem := libjpeg_problem()
    ):
        _warn(
            f"JPEG files that go to the CPU are decoded whole, which is slower ({problem}). "
            "Install "
            "libjpeg-turbo with its headers (`apt install libjpeg-dev`), then reinstall Headrace "
            "from source."
        )
    return plan, gpu
