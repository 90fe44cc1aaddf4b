"""Finds the operators whose results are to be kept, and refuses those whose results may vary."""

from collections.abc import Mapping

from headrace._base.warning import warn
from headrace._graph.cache import Cache, CacheRequest, MayCache
from headrace._graph.nodes import Node, blaming
from headrace._graph.operator import Operator, Seeded, runs_users_code
from headrace._operators.readers.dataset import StampedDataset
from headrace._operators.readers.files import Read
from headrace._operators.readers.reader import Reader
from headrace._plan.planner import needed_nodes
from headrace.errors import ArgumentError

_MOVE_IT = "Call fn.cache on its input, and the operator after that."
_OTHER_READER = (
    "Read the files with fn.readers.file, numpy, coco, yolo, nemo_asr, table, webdataset, zip, "
    "tfrecord or mxnet, or leave out the cache."
)


def _obstacle(operator: Operator, node: Node) -> tuple[str, str] | None:
    """Why nothing after the operator can be kept, and the advice."""
    if isinstance(operator, Reader):
        operator.require_random_access("A cache")
        if not isinstance(operator.dataset, StampedDataset):
            return "cannot tell when a sample has changed", _OTHER_READER
        if node.variables:
            return "has arguments for each sample", "Cache whole arrays, and use fn.slice after it."
        return None
    if operator.is_source or isinstance(operator, Read):
        return "cannot tell when a sample comes again", _OTHER_READER
    if operator.name == "decoders.video_frames":
        return "cannot tell when a cached video has changed", "Leave out the cache."
    if isinstance(operator, Seeded):
        advice = "Call fn.cache before any random operator."
        if operator.name == "decoders.image_random_crop":
            advice = "Cache fn.decoders.image, and use fn.random_resized_crop after it."
        return "draws random numbers", advice
    if runs_users_code(operator):
        return "runs your own code, whose result may vary", _MOVE_IT
    if operator.has_side_effects:
        return "must run for every batch", _MOVE_IT
    if operator.looks_across_samples():
        return "looks at the other samples of the batch", _MOVE_IT
    return None


def _check(cache: Node, operators: Mapping[Node, Operator], has_workers: bool) -> None:
    if has_workers:
        raise ArgumentError(
            "A cache cannot be used with remote workers, since any of them may get any sample.",
            "Leave out `remote` or the cache.",
        )
    if cache.branch is not None:
        raise ArgumentError("A cache cannot be inside a conditional.", "Move it before the `if`.")
    before = needed_nodes([cache])
    for node in before:
        if obstacle := _obstacle(operators[node], node):
            reason, advice = obstacle
            raise ArgumentError(
                f"The input depends on {node.title} at {node.site}, which {reason}.", advice
            )
    if (count := sum(isinstance(operators[node], Reader) for node in before)) != 1:
        raise ArgumentError(
            f"The input must come from one reader, but comes from {count}.",
            "Give each reader's data a cache of its own." if count else "Leave out the cache.",
        )


def cache_requests(
    operators: Mapping[Node, Operator], has_workers: bool
) -> dict[Node, CacheRequest]:
    """The readers are prepared. What DALI's `cache_size` asks for is never an error."""
    requests = {}
    for node, operator in operators.items():
        if not (isinstance(operator, MayCache) and (request := operator.cache_request())):
            continue
        if node.definition is not Cache and node.device == "cpu":
            continue  # as in DALI
        try:
            with blaming(node.title, node.site):
                _check(node, operators, has_workers)
        except ArgumentError as error:
            if node.definition is Cache:
                raise
            warn(f"`cache_size` has no effect on {node.title} at {node.site}. {error.reason}")
        else:
            requests[node] = request
    return requests
