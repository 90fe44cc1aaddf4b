"""The user's own functions as operators."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._base.waits import SampleWait
from headrace._device.batch import Batch, first_origins
from headrace._device.cuda.cupy_stream import cupy_on
from headrace._device.origins import Origins
from headrace._device.workspace import Workspace
from headrace._graph import values
from headrace._graph.arguments import Hint, Maybe, Option, Required, expect_arity
from headrace._graph.operator import Operator, Step, operator
from headrace._graph.pixel_movement import PixelMovement
from headrace._primitives import gather
from headrace.errors import ArgumentError, ArgumentTypeError, Error, SampleError
from headrace.tensors import _tensor_list_of, _TensorList


def _layouts(value: Any) -> str | list[str]:
    return value if isinstance(value, str) else values.list_of(values.text)(value)


def sample_arrays(batch: Batch, library: Any) -> list[Any]:
    """The samples as views of one array of NumPy's or CuPy's."""
    ends = batch.counts.cumsum().tolist()
    flat = library.asarray(_tensor_list_of(batch).as_reshaped_tensor(ends[-1:]))
    return [
        flat[start:end].reshape(shape)
        for start, end, shape in zip([0, *ends], ends, batch.shapes.tolist(), strict=False)
    ]


def _for_sample(error: SampleError, index: int) -> SampleError:
    own = type(error).__new__(type(error), *error.args)
    own.__dict__.update(error.__dict__, sample=index)
    own.__cause__, own.__context__ = error.__cause__, error.__context__
    own.__suppress_context__ = error.__suppress_context__
    return own.with_traceback(error.__traceback__)


class _Loan:
    """Stands in as an input's owner, to show whether the function has kept it."""

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer


class CallsUserFunction(Operator):
    moves_pixels = PixelMovement.UNCHECKED

    _has_run_on_gpu = False

    inputs = ()
    variadic_inputs = "inputs"
    callback_argument = "function"
    has_side_effects = True

    function = Required(values.function, "It gives one result for each output; several as a tuple.")
    num_outputs = Option(values.bounded(0), 1, "The number of outputs, which may be 0.")
    batch_processing = Option(
        values.boolean, False, "Calls the function once a batch, with a list for each input."
    )
    output_layouts = Maybe(_layouts, "One layout for all outputs, or a list for the first ones.")

    def check(self) -> None:
        advice = "It gets one for each input. Bind anything else with functools.partial."
        expect_arity("function", self.function, self.input_count, advice)
        if isinstance(layouts := self.output_layouts, list) and len(layouts) > self.num_outputs:
            raise ArgumentError(
                f"There are {len(layouts)} `output_layouts` for num_outputs={self.num_outputs}.",
                "Give at most one for each output.",
            )

    def output_count(self) -> int:
        return self.num_outputs

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        # The function may write to its arguments, or keep them. Page-locked ones would need a
        # fence over the whole GPU after each batch.
        unpinned = workspace if workspace.on_gpu else workspace.at(_native.Memory.HOST)
        copies = [unpinned.clone(batch) for batch in inputs]
        origins = first_origins(inputs)
        outputs = self.apply(workspace, step.size, copies, origins)
        layouts = self.output_layouts or []
        layouts = [layouts] * len(outputs) if isinstance(layouts, str) else layouts
        for index, layout in enumerate(layouts):
            outputs[index] = outputs[index].with_layout(layout)
        return outputs

    def apply(
        self, workspace: Workspace, size: int, inputs: Sequence[Batch], origins: Origins | None
    ) -> list[Batch]:
        raise NotImplementedError

    @contextlib.contextmanager
    def on_stream(
        self, workspace: Workspace, stream: int, inputs: Sequence[Batch]
    ) -> Iterator[list[Batch]]:
        """Gives the inputs for a function that works on this stream, and waits for it at the end.

        So their memory is free at once, unless the function keeps them.
        """
        lane, lent = workspace.lane, [replace(each, owner=_Loan(each.owner)) for each in inputs]
        loans: list[weakref.ref[Any]] = [weakref.ref(each.owner) for each in lent]
        if not self._has_run_on_gpu:  # the function may use arrays that were just made
            lane.follow(gather.LEGACY_STREAM)
            lane.wait()
            self._has_run_on_gpu = True
        try:
            yield lent
        finally:
            lent.clear()
            for loan in filter(None, (reference() for reference in loans)):
                loan.buffer.mark_shared()
            lane.follow(stream)
            lane.wait()

    def call(
        self,
        workspace: Workspace,
        size: int,
        arguments: Sequence[list[Any]],
        origins: Origins | None,
        keep: Callable[[Any], Any],
    ) -> list[Batch]:
        """`keep` copies a sample's result, since the function may fill the same array again."""
        if self.batch_processing:
            with workspace.users_code(self.function):
                results = self._results(self.function(*arguments))
            return [
                replace(result_as_batch(workspace, size, data), origins=origins) for data in results
            ]
        rows = []
        bad: list[SampleError] = []
        describe = origins.describe if origins else None
        with workspace.users_code(self.function), SampleWait(describe) as wait:
            for index in range(size):
                wait.sample = index
                try:
                    returned = self.function(*[samples[index] for samples in arguments])
                    rows.append([keep(gather.unwrap(data)) for data in self._results(returned)])
                except SampleError as error:
                    # A batch's bad samples are named together, so that one retry will do.
                    # The function may raise the same object each time, so each gets a copy.
                    bad.append(_for_sample(error, index))
                except Error as error:
                    error.sample = index
                    raise
                except Exception as failure:
                    origin = f", from {origins.describe(index)}" if origins else ""
                    failure.add_note(f"  sample:   {index} of its batch{origin}")
                    raise
        if bad:
            bad[0].others = bad[1:]
            raise bad[0]
        return [
            gather.gather_samples(workspace, samples, origins)
            for samples in zip(*rows, strict=True)
        ]

    def _results(self, returned: Any) -> Sequence[Any]:
        if not (count := self.num_outputs):
            return ()
        several = isinstance(returned, tuple) or (count > 1 and isinstance(returned, list))
        results: Sequence[Any] = returned if several else [returned]
        if any(result is None for result in results):
            raise ArgumentTypeError(
                "The function returned None.", "Return an array, or pass num_outputs=0."
            )
        if len(results) != count:
            raise ArgumentError(
                f"num_outputs is {count}, but the function returned {len(results)}.",
                "Return a tuple with one result for each output.",
            )
        return results


def result_as_batch(workspace: Workspace, size: int, data: Any) -> Batch:
    data = gather.unwrap(list(data) if isinstance(data, _TensorList) else data)
    if not isinstance(data, list):
        data = gather.view_dense(gather.borrow(workspace, data), workspace.gpu)
    if len(data) != size:
        raise ArgumentError(
            f"The function returned {len(data)} samples for a batch of {size}.",
            "With batch_processing=True, return a list with one array for each sample.",
        )
    if isinstance(data, Batch):
        return workspace.clone(data)
    return gather.gather_samples(workspace, data)


@operator("python_function")
class PythonFunction(CallsUserFunction):
    """Calls a function with NumPy arrays, or on the GPU with CuPy arrays.

    Calls come one at a time and in the order of the samples, on one of the pipeline's threads.
    The operator runs even if nothing uses its outputs.
    """

    callback_can_move = True

    def apply(
        self, workspace: Workspace, size: int, inputs: Sequence[Batch], origins: Origins | None
    ) -> list[Batch]:
        def call_with(library: Any, inputs: Sequence[Batch]) -> list[Batch]:
            def keep(data: Any) -> Any:
                if isinstance(data, library.ndarray):
                    return data.copy()
                return gather.snapshot(workspace, data)

            arguments = [sample_arrays(batch, library) for batch in inputs]
            return self.call(workspace, size, arguments, origins, keep)

        if not (workspace.on_gpu and workspace.gpu):
            return call_with(np, inputs)
        with (
            _native.GpuScope(workspace.lane),
            cupy_on(workspace.gpu) as (cupy, stream),
            self.on_stream(workspace, stream, inputs) as lent,
        ):
            return call_with(cupy, lent)


@operator("dl_tensor_python_function")
class DLTensorPythonFunction(CallsUserFunction):
    """As `python_function`, with DLPack capsules on either device.

    The inputs are complete. The function returns capsules or arrays. A capsule names no stream,
    so its data must be complete too, or be made on the default stream.
    """

    callback_can_move = True

    batch_processing = Option(
        values.boolean, True, CallsUserFunction.arguments()["batch_processing"].doc
    )
    synchronize_stream = Hint()

    def apply(
        self, workspace: Workspace, size: int, inputs: Sequence[Batch], origins: Origins | None
    ) -> list[Batch]:
        arguments = [[sample.__dlpack__() for sample in _tensor_list_of(batch)] for batch in inputs]
        with _native.GpuScope(workspace.lane) if workspace.on_gpu else contextlib.nullcontext():
            return self.call(
                workspace, size, arguments, origins, lambda data: gather.snapshot(workspace, data)
            )
