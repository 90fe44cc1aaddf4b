"""The base classes of operators. One class is all that an operator's definition takes."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from headrace._device.batch import Array, Batch, as_type, cached_arange, plus
from headrace._device.workspace import Workspace
from headrace._graph import values
from headrace._graph.arguments import Argument, Hint, Maybe, PerSample, numbers_text
from headrace._graph.data_kinds import DataKind
from headrace._graph.pixel_movement import PixelMovement
from headrace._primitives.expression import Expression
from headrace._primitives.kinds import Primitive
from headrace._primitives.view import View
from headrace.errors import ArgumentError, Error, SampleError

FLOAT_BYTES = 4
_MOST_TEMPLATES = 128


@dataclass(frozen=True)
class Setup:
    """What an operator learns when its pipeline is built."""

    batch_size: int
    max_image_pixels: int
    key: int  # for its random draws
    # For a file that is damaged but partly usable. It raises the error, or logs it, by `on_error`.
    report_damage: Callable[[SampleError], None]


@dataclass(frozen=True, eq=False)
class Step:
    """One batch's place in the stream. Together with the inputs it decides the result."""

    index: int
    first_position: int  # the samples of all earlier batches; with buckets, as if those were full
    size: int
    # For each slot whose sample was bad, how many samples have failed in it.
    attempts: Mapping[int, int] = field(default_factory=dict)
    # Whether a slot's replacement is a neighbour in the batch, or any sample of the epoch.
    replace_within_batch: bool = False
    # In a branch, or on frames: the slot of the whole batch that each sample belongs to.
    part_slots: Array | None = None
    # On frames: how many each clip has.
    frame_counts: Array | None = None
    # If it is several steps that are described as one: the size of each.
    bundled_size: int = 0
    # With buckets: the size of the step's, or of each bundled step's.
    bucket_sizes: Array | None = None

    @functools.cached_property
    def slots(self) -> Array:
        return cached_arange(self.size) if self.part_slots is None else self.part_slots

    @functools.cached_property
    def positions(self) -> Array:
        """Each sample's place in the stream, which its random draws follow from."""
        return plus(self.slots, self.first_position)

    def own_batches(self) -> tuple[Array, Array]:
        """The first sample of each batch, and how many it has. Only a bundle has several."""
        if not self.bundled_size:
            return np.zeros(1, np.int64), np.array([self.size])
        _, firsts, counts = np.unique(self.slots // self.bundled_size, True, return_counts=True)
        return firsts, counts

    def part(self, slots: Array) -> "Step":
        return replace(self, size=len(slots), part_slots=as_type(slots, np.int64))

    def refuse_bundle(self) -> None:
        """For a batch whose result might differ in its own step. The steps then run one by one."""
        if self.bundled_size:
            raise Error("The steps of this bundle must be computed singly.")

    def stand_in(self, slot: int) -> int:
        """The slot whose sample fills this one, when replacing within the batch."""
        return (slot + self.attempts.get(slot, 0)) % self.size


class Operator:
    """Declare arguments as class attributes, and write `run`.

    Several batches run at once, so nothing may change on an operator after `prepare`.
    """

    name: ClassVar[str]
    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu")
    inputs: ClassVar[tuple[str, ...]] = ("input",)
    optional_inputs: ClassVar[tuple[str, ...]] = ()
    # The name of any number of further inputs.
    variadic_inputs: ClassVar[str | None] = None
    # An argument that may be given by position, to an operator without inputs.
    first_argument: ClassVar[str | None] = None
    # The argument that holds the user's code.
    callback_argument: ClassVar[str | None] = None
    # If so, remote workers may run that code. If not, it stays in the trainer's process.
    callback_can_move: ClassVar[bool] = False
    # If so, it is never pruned, and batches pass through it one at a time and in order.
    has_side_effects: ClassVar[bool] = False
    # If so, it gives whole batches even when it is called in a branch.
    is_source: ClassVar[bool] = False
    # If so, it is a source that is fed files. Its feed only says what each step is to decode, and
    # `run` is given that.
    is_fed_files: ClassVar[bool] = False
    # If so, it drives the GPU by other means than the primitives, so its work cannot be recorded.
    runs_at_once: ClassVar[bool] = False
    # If so, it takes no longer than a copy of its result.
    is_light: ClassVar[bool] = False
    # If so, it can read its window from the files of an operator that has done `defer_reading`.
    reads_window: ClassVar[bool] = False
    # If so, `run` never sees clips: it is given their frames, as samples.
    by_frame: ClassVar[bool] = False
    # If so, any input or argument with frames makes its output a clip, not only the first input.
    makes_frames: ClassVar[bool] = False
    # What the first input must hold, and what the first outputs do, if that is certain.
    takes: ClassVar[DataKind | None] = None
    output_kinds: ClassVar[Sequence[DataKind]] = ()
    # Where the pixels go. A Labelled refuses an image that has moved without its labels.
    moves_pixels: ClassVar[PixelMovement] = PixelMovement.ANY
    # If so, it may be given a Labelled. Unless no pixel moves, `Trace` must be able to follow it.
    takes_labelled: ClassVar[bool] = False
    # If so, its first output is a mask if its first input is one, as long as it blends no values.
    keeps_masks: ClassVar[bool] = False

    bytes_per_sample_hint = Hint()
    setup: Setup

    def __init__(
        self, constants: Mapping[str, Any], variables: Sequence[str], input_count: int
    ) -> None:
        vars(self).update(constants)
        self._given = {*constants, *variables}
        self._variables = set(variables)
        self._templates: dict[int, dict[str, Any]] = {}
        self._constant_results: dict[Any, Any] = {}
        self.input_count = input_count

    @classmethod
    @functools.cache
    def arguments(cls) -> dict[str, Argument[Any]]:
        members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
        return {name: value for name, value in members.items() if isinstance(value, Argument)}

    @classmethod
    def title(cls, constants: Mapping[str, Any]) -> str:
        """What errors and plans call it."""
        return f"fn.{cls.name}"

    @classmethod
    def default_device(cls, given: Mapping[str, Any]) -> str | None:
        """For a call without `device`. With None, it follows the inputs."""
        return None

    @classmethod
    def input_name(cls, index: int) -> str:
        names = (*cls.inputs, *cls.optional_inputs)
        return (
            names[index] if index < len(names) else f"{cls.variadic_inputs}[{index - len(names)}]"
        )

    def given(self, *names: str) -> list[str]:
        """Those of the arguments that the user passed."""
        return list(filter(self._given.__contains__, names))

    def as_given(self, names: Sequence[str], error: Error) -> str:
        """The bound arguments of an error's sample, except one that the error is about."""
        shown, sample = [], cast(int, error.sample)
        for name in self.given(*names):
            value = getattr(self, name)
            if value is not None and not error.reason.startswith(f"`{name}`"):
                own = value.sample(sample) if isinstance(value, Batch) else value[sample]
                shown.append(f"{name}={numbers_text(own.compressed() if np.ma.isMA(own) else own)}")
        return ", ".join(shown)

    def refuse_together(self, *groups: Sequence[str]) -> None:
        used = [given[0] for group in groups if (given := self.given(*group))]
        if len(used) > 1:
            raise ArgumentError(
                f"`{used[0]}` and `{used[1]}` cannot be given together.", "Leave one of them out."
            )

    def require_together(self, first: str, second: str) -> None:
        if len(self.given(first, second)) == 1:
            raise ArgumentError(
                f"`{first}` and `{second}` must be given together.",
                f"Add `{second if self.given(first) else first}`.",
            )

    def check(self) -> None:
        """Refuses, on the user's line, arguments that do not go together."""

    def check_values(self) -> None:
        """As `check`, with constants bound for one sample. It must not read the other arguments."""

    def known(self, *names: str) -> list[str]:
        """Those of the arguments that were given as constants."""
        return [name for name in self.given(*names) if name not in self._variables]

    def may_be_true(self, name: str) -> bool:
        """Whether the argument is a DataNode, or was given as a constant other than 0."""
        return name in self._variables or bool(vars(self).get(name))

    def check_constants(self) -> None:
        """Runs `check_values` and what is `constant_unless`, so that they fail early."""
        ready = [name for name, needs in self._early_methods() if self._variables.isdisjoint(needs)]
        try:
            bound = self.bind({}, 1) if ready else self
            for name in ready:
                getattr(bound, name)()
        except ArgumentError as error:
            error.sample = None
            raise

    @classmethod
    @functools.cache
    def _early_methods(cls) -> list[tuple[str, Sequence[str]]]:
        members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
        methods = [(n, m.depends_on) for n, m in members.items() if hasattr(m, "depends_on")]
        return methods + [("check_values", ())] * (cls.check_values is not Operator.check_values)

    def needs(self) -> DataKind | None:
        """What the first input must hold, for these arguments."""
        return self.takes

    def gives(self, output: int) -> DataKind | None:
        return self.output_kinds[output] if output < len(self.output_kinds) else None

    def gives_mask(self, output: int) -> bool:
        """Whether the output has class numbers for an image's pixels, which must not be blended."""
        return False

    def pixel_movement(self) -> PixelMovement:
        """Where the pixels go, for these arguments."""
        return self.moves_pixels

    def output_count(self) -> int:
        return 1

    def output_names(self) -> Sequence[str]:
        """If there are any, the call gives a dict."""
        return ()

    def reads_on_host(self, index: int) -> bool:
        """Whether an input stays on the CPU when the operator runs on the GPU."""
        return False

    def needs_on_own_device(self, index: int) -> bool:
        """If not, the input stays where it is, on either device."""
        return True

    def clip_layout(self, ndim: int, is_given_frames: bool) -> str:
        """The layout of an input that has none, if it is to be taken apart into frames.

        `is_given_frames` says that another input or an argument has a value for each frame.
        """
        return ""

    def looks_across_samples(self) -> bool:
        """Whether a sample's result depends on its batch."""
        return True

    def can_be_bundled(self) -> bool:
        """One that looks across samples can, if it keeps to the step's `own_batches`."""
        return not self.looks_across_samples()

    def only_names_axes(self) -> bool:
        """Whether it gives its one input on, with another layout, and looks at no element."""
        return False

    def defer_reading(self) -> bool:
        """Asks it to leave its files unread, for one that `reads_window`. Says whether it will."""
        return False

    def guess_element_bytes(self, inputs: Sequence[int]) -> int:
        """For its first output, from those for its inputs. It is 0 if only the data can tell."""
        return inputs[0] if inputs else FLOAT_BYTES

    def remark(self) -> str:
        """What `explain` says of it, besides its name."""
        return ""

    def prepare(self, setup: Setup) -> None:
        self.setup = setup

    def release_resources(self) -> None:
        """Lets go of what it keeps between batches, such as open files."""

    def bind(self, variables: Mapping[str, Batch], samples: int) -> Self:
        """A copy on which the per-sample arguments are arrays."""
        if (template := self._templates.get(samples)) is None:
            template = {**vars(self), "_templates": None, "_constant_results": {}}
            for name, argument in self.arguments().items():
                template[name] = value = getattr(self, name)  # quicker than through the descriptor
                if isinstance(argument, PerSample) and value is not None and name not in variables:
                    template[name] = argument.of_constant(value, samples)
            # Branches and frames come in ever new numbers.
            if len(self._templates) < _MOST_TEMPLATES:
                self._templates[samples] = template
        bound = object.__new__(type(self))
        bound.__dict__ = own = template.copy()
        for name, batch in variables.items():
            own[name] = cast(PerSample, self.arguments()[name]).of_batch(batch)
        return bound

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        raise NotImplementedError


_Method = TypeVar("_Method", bound=Callable[..., Any])


def constant_unless(*names: str) -> Callable[[_Method], _Method]:
    """Keeps a method's result for later batches, unless one of these arguments is a DataNode.

    A method without parameters then also runs when the operator is called, before `prepare`.
    """

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def remembering(self: Operator, *arguments: object) -> object:
            key = method, arguments
            if key in self._constant_results:
                return self._constant_results[key]
            result = method(self, *arguments)
            if self._variables.isdisjoint(names):
                self._constant_results[key] = result
            return result

        if inspect.unwrap(method).__code__.co_argcount == 1:
            vars(remembering)["depends_on"] = names
        return cast(_Method, remembering)

    return decorate


def showing(*names: str) -> Callable[[_Method], _Method]:
    """For a method whose errors speak of derived numbers. It adds the sample's own arguments."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def explaining(self: Operator, *arguments: object) -> object:
            try:
                return method(self, *arguments)
            except ArgumentError as error:
                if error.sample is not None and (given := self.as_given(names, error)):
                    error.reason += f" The sample has {given}."
                raise

        return cast(_Method, explaining)

    return decorate


class Seeded(Operator):
    """An operator that draws random numbers, from `setup.key` and the step's positions."""

    seed = Maybe(
        values.seed,
        "Fixes this operator's draws. Without it they follow from the pipeline's seed.",
    )


class Samplewise(Operator):
    """An operator whose result for a sample is the same in any batch."""

    def looks_across_samples(self) -> bool:
        return False


class Fusable(Samplewise):
    """An operator that lowers to primitives, which the planner may run with its neighbours'."""

    def primitives(self) -> Sequence[Primitive]:
        """What `open` and `lower` may apply, in order."""
        raise NotImplementedError

    def open(self, workspace: Workspace, first_input: Batch) -> View:
        """Called if this operator starts a pass."""
        return View(workspace, first_input)

    def lower(self, view: View, step: Step, *other_inputs: Batch) -> Sequence[Batch] | None:
        """Makes the view the first output, and gives any further outputs."""
        raise NotImplementedError


class Pointwise(Samplewise):
    """An operator whose one output is an expression of its inputs. Neighbours share one pass."""

    is_light = True
    moves_pixels = PixelMovement.NONE

    def can_fail_in_pass(self) -> bool:
        """Whether an element's value can be an error. If the pass fails, it is then blamed."""
        return False

    def needs_on_own_device(self, index: int) -> bool:
        return False

    def express(self, step: Step, *inputs: Expression) -> Expression:
        raise NotImplementedError

    def express_in(
        self, workspace: Workspace, step: Step, inputs: Sequence[Expression]
    ) -> Expression:
        """For an operator without inputs to write, in the place of `express`."""
        return self.express(step, *inputs)

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        operands = [Expression.of(workspace, batch) for batch in inputs]
        return [self.express_in(workspace, step, operands).compute()]


OPERATORS: dict[str, type[Operator]] = {}


def runs_users_code(operator: Operator) -> bool:
    return bool(operator.callback_argument) or operator.name.startswith("custom.")


_Class = TypeVar("_Class", bound=type[Operator])


def operator(name: str) -> Callable[[_Class], _Class]:
    """Makes the class `fn.<name>`."""

    def register(cls: _Class) -> _Class:
        cls.name = name
        OPERATORS[name] = cls
        return cls

    return register
