"""The operator that runs a function which Numba has compiled."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from headrace import _native
from headrace._base.enums import NUMPY_TYPES, DALIDataType
from headrace._base.threads import map_on
from headrace._device.batch import Array, Batch, first_origins
from headrace._device.workspace import Workspace
from headrace._graph import values
from headrace._graph.arguments import Hint, Maybe, Option, Required, expect_arity, require
from headrace._graph.operator import Operator, Step
from headrace._graph.pixel_movement import PixelMovement
from headrace._operators.python.python_function import sample_arrays
from headrace._operators.tensor.filling import filled_batch
from headrace.errors import ArgumentError, ArgumentIndexError, ArgumentTypeError, DeviceError
from headrace.plugin.numba._compiling import UserFunction, array_type, shapes_type
from headrace.tensors import _tensor_list_of

# Numba has no float16 on the CPU.
_TYPES = values.list_of(values.data_type(*(t for t in NUMPY_TYPES if t != DALIDataType.FLOAT16)))
_RANKS = values.list_of(values.bounded(0, 32))
# Handing a task to a thread costs more than a call, so a task takes several samples.
_TASKS_IN_BATCH = 16


def _grid(value: Any) -> tuple[int, ...]:
    if len(extents := values.list_of(values.bounded(1))(value)) != 3:
        raise values.WrongValue("three positive numbers")
    return tuple(extents)


class CompiledFunction(Operator):
    """Runs a function that Numba compiles, without the GIL and on several samples at once.

    The function gets an array for each output, which holds zeros, and then one for each input. It
    writes its results into the former. On the CPU, an index outside an array is an error.
    """

    name = "numba_function"
    variadic_inputs = "inputs"
    callback_argument = "run_fn"
    moves_pixels = PixelMovement.UNCHECKED

    run_fn = Required(UserFunction, "As in `def run(out0, in0)`. On the GPU it is a CUDA kernel.")
    out_types = Required(_TYPES, "Each output's type.")
    in_types = Required(_TYPES, "Each input's type.")
    outs_ndim = Required(_RANKS, "Each output's number of axes.")
    ins_ndim = Required(_RANKS, "Each input's number of axes.")
    setup_fn = Maybe(
        UserFunction,
        "As in `def setup(outs, ins)`. It sets each `outs[output][sample][axis]` from the inputs' "
        "shapes. Without it, an output has the shape of the input in its place.",
    )
    batch_processing = Option(
        values.boolean, False, "Calls `run_fn` once a batch, with a list of samples for each array."
    )
    blocks = Maybe(_grid, "On the GPU, the blocks of a sample's launch: three numbers.")
    threads_per_block = Maybe(_grid, "On the GPU, the threads of a block: three numbers.")
    seed = Hint()

    @classmethod
    def title(cls, constants: Mapping[str, Any]) -> str:
        return f"plugin.numba.fn.{cls.name}"

    def output_count(self) -> int:
        return len(self.out_types)

    def looks_across_samples(self) -> bool:
        """A `setup_fn` sees the whole batch, and may give all samples its largest shape."""
        return self.batch_processing or self.setup_fn is not None

    def check(self) -> None:
        outputs = self.output_count()
        if not outputs:
            raise ArgumentError("`out_types` is empty.", "Give the type of each output.")
        counts = {"in_types": self.input_count, "ins_ndim": self.input_count, "outs_ndim": outputs}
        for name, count in counts.items():
            if (found := len(getattr(self, name))) != count:
                kind = "output" if name == "outs_ndim" else "input"
                raise ArgumentError(
                    f"`{name}` has {found} entries, but the number of {kind}s is {count}.",
                    f"Give one for each {kind}.",
                )
        advice = "It gets an array for each output, and then one for each input."
        expect_arity("run_fn", self.run_fn.python, outputs + self.input_count, advice)
        if self.setup_fn:
            advice = "It gets the outputs' shapes and the inputs'."
            expect_arity("setup_fn", self.setup_fn.python, 2, advice)
            self.setup_fn.compile("setup_fn", [shapes_type(outputs), shapes_type(self.input_count)])
        elif self.outs_ndim != self.ins_ndim[:outputs]:
            raise ArgumentError(
                "Without `setup_fn`, an output has the shape of the input in its place, but "
                f"`outs_ndim` is {self.outs_ndim} and `ins_ndim` is {self.ins_ndim}.",
                "Pass a `setup_fn` that sets the outputs' shapes.",
            )
        self.require_together("blocks", "threads_per_block")
        if not self.blocks:
            self._compile_for_cpu()

    def _compile_for_cpu(self) -> None:
        """Other operators may read an input too, so a function that writes to one gets copies."""
        function = self.run_fn
        if function.writes_to_inputs is not None:
            return
        try:
            function.compile("run_fn", self._array_types(are_inputs_writable=False))
            writes = function.has_fixed_signatures
        except ArgumentTypeError:
            writes = True
        if writes:
            function.compile("run_fn", self._array_types(are_inputs_writable=True))
        function.writes_to_inputs = writes

    def _array_types(self, are_inputs_writable: bool) -> list[Any]:
        of_input = functools.partial(array_type, is_writable=are_inputs_writable)
        types = [
            *map(array_type, self.out_types, self.outs_ndim),
            *map(of_input, self.in_types, self.ins_ndim),
        ]
        return list(map(numba.types.ListType, types)) if self.batch_processing else types

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        for index, batch in enumerate(inputs):
            if (batch.dtype, batch.ndim) != (self.in_types[index], self.ins_ndim[index]):
                raise ArgumentError(
                    f"Input {index} is {batch.ndim}-D {batch.dtype.name}, but is declared as "
                    f"{self.ins_ndim[index]}-D {self.in_types[index].name}.",
                    "Correct `in_types` and `ins_ndim`, or the step that makes the input.",
                )
        outputs = [
            filled_batch(workspace, shapes, dtype, 0)
            for shapes, dtype in zip(self._output_shapes(inputs), self.out_types, strict=True)
        ]
        (self._launch if workspace.on_gpu else self._call)(workspace, outputs, inputs)
        origins = first_origins(inputs)
        return [replace(batch, origins=origins) for batch in outputs]

    def _output_shapes(self, inputs: Sequence[Batch]) -> Sequence[Array]:
        if not self.setup_fn:
            return [batch.shapes for batch in inputs[: self.output_count()]]
        shapes = tuple(np.zeros((len(inputs[0]), ndim), np.int64) for ndim in self.outs_ndim)
        try:
            self.setup_fn.on_cpu(shapes, tuple(batch.shapes.copy() for batch in inputs))
        except IndexError:
            raise ArgumentIndexError(
                f"`setup_fn` has used an index outside the shapes of a batch of {len(inputs[0])}.",
                f"Keep to `outs_ndim`, {self.outs_ndim}, and `ins_ndim`, {self.ins_ndim}.",
            ) from None
        for index, each in enumerate(shapes):
            advice = "Correct `setup_fn`."
            require(each >= 0, f"outs[{index}]", each, "a shape without negative extents", advice)
        return shapes

    def _call(
        self, workspace: Workspace, outputs: Sequence[Batch], inputs: Sequence[Batch]
    ) -> None:
        self._compile_for_cpu()
        function, writes = self.run_fn.on_cpu, self.run_fn.writes_to_inputs
        written = [sample_arrays(batch, np) for batch in outputs]
        read = [sample_arrays(workspace.clone(batch) if writes else batch, np) for batch in inputs]
        for array in () if writes else (array for samples in read for array in samples):
            array.flags.writeable = False
        if self.batch_processing:
            with workspace.users_code(self.run_fn):
                function(*map(numba.typed.List, written + read))
            return
        arguments = list(zip(*written, *read, strict=True))

        def call_on(samples: range) -> None:
            for index in samples:
                try:
                    function(*arguments[index])
                except IndexError:
                    shapes = ", ".join(str(array.shape) for array in arguments[index])
                    raise ArgumentIndexError(
                        f"`run_fn` has used an index outside an array. Its arguments have the "
                        f"shapes {shapes}.",
                        "Check its indices, and the shapes that `setup_fn` gives the outputs.",
                        sample=index,
                    ) from None
                except Exception as failure:
                    failure.add_note(f"  sample:   {inputs[0].describe(index)}")
                    raise

        count = len(arguments)
        size = -(-count // _TASKS_IN_BATCH)
        tasks = [range(start, min(start + size, count)) for start in range(0, count, size)]
        threads = workspace.python_threads and workspace.python_threads.for_users_code(self.run_fn)
        list(map_on(threads, call_on, tasks))

    def _launch(
        self, workspace: Workspace, outputs: Sequence[Batch], inputs: Sequence[Batch]
    ) -> None:
        from numba import cuda

        if not self.blocks or self.batch_processing:
            raise ArgumentError(
                "On the GPU, `run_fn` is a CUDA kernel that is launched for each sample.",
                "Pass `blocks` and `threads_per_block`, and no `batch_processing`. Or pass the "
                "inputs with .cpu().",
            )
        if not cuda.is_available():
            raise DeviceError(
                "Numba cannot use the GPU.",
                "Run `pip install numba-cuda`. `numba -s` tells what it lacks.",
            )
        assert workspace.gpu is not None
        # Nothing tells whether a kernel writes to its inputs, so it gets copies.
        batches = [*outputs, *map(workspace.clone, inputs)]
        with _native.GpuScope(workspace.lane), cuda.gpus[workspace.gpu.id]:
            stream = cuda.external_stream(workspace.lane.stream)
            launch = self.run_fn.kernel[self.blocks, self.threads_per_block, stream]
            try:
                for samples in zip(*map(_tensor_list_of, batches), strict=True):
                    launch(*(cuda.as_cuda_array(sample, sync=False) for sample in samples))
            finally:
                stream.synchronize()
