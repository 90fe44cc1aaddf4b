"""Getting a batch past samples that cannot be read or decoded, and keeping count of them."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

from headrace import _native
from headrace._batch import Batch, Workspace
from headrace._graph.nodes import Node
from headrace._graph.operator import Step
from headrace._plan.planner import Edge, Plan
from headrace._runtime.evaluate import evaluate
from headrace._runtime.turns import Turns
from headrace.errors import Error, SampleError

POLICIES = ("raise", "skip", "drop")

_OTHER_POLICIES = 'To carry on past bad samples, pass on_error="skip" or "drop" to the pipeline.'
_MOST_ATTEMPTS = 100
_ALWAYS_TOLERATED = 10

Counters: TypeAlias = Counter[tuple[str, str]]
Fed: TypeAlias = Mapping[Node, Sequence[Batch]]
# Has remote workers run their stages.
Fetch: TypeAlias = Callable[[Workspace, Step, Fed], Mapping[Edge, Batch]]


@dataclass(frozen=True)
class BadSample:
    """A sample that was skipped or dropped."""

    source: str
    operator: str
    reason: str


@dataclass
class Outcome:
    """What came of one step."""

    size: int
    batches: list[Batch] = field(default_factory=list)
    counters: Counters = field(default_factory=Counter)
    # In the order of the slots. Under "skip", a replacement that fails is among them.
    bad: list[BadSample] = field(default_factory=list)
    dropped_slots: Sequence[int] = ()
    # Set if no good sample could be found for some slot.
    failure: SampleError | None = None


def compute(
    plan: Plan,
    workspace: Workspace,
    step: Step,
    fed: Fed,
    policy: str,
    turns: Turns,
    timeline: _native.Timeline | None = None,
    fetch: Fetch | None = None,
) -> Outcome:
    """Runs the step again with other samples in the bad slots, until it succeeds.

    A slot's candidates follow from its position alone, and its neighbours keep their random
    draws, so the result is the same on any device and in whatever order the failures show.
    """
    outcome = Outcome(step.size)
    attempts: dict[int, int] = {}
    failed: list[tuple[int, BadSample]] = []
    # An external source cannot be asked for another sample, so there a neighbour stands in.
    most_attempts = min(_MOST_ATTEMPTS, step.size) if fed else _MOST_ATTEMPTS
    while not outcome.batches and not outcome.failure:
        outcome.counters.clear()
        workspace.counters = outcome.counters
        retry = _with_replacements(step, attempts, bool(fed), policy)
        try:
            arrived = fetch(workspace, retry, fed) if fetch else None
            refilled = refill(workspace, retry, fed, plan.moved)
            outcome.batches = evaluate(plan, workspace, retry, refilled, turns, timeline, arrived)
        except SampleError as error:
            if error.sample is None:  # no other sample would help
                raise
            if policy == "raise":
                error.advice = f"{error.advice or ''} {_OTHER_POLICIES}".lstrip()
                raise
            for sample in (error, *error.others):
                assert sample.sample is not None
                slot = sample.sample
                if policy == "skip" or slot not in attempts:
                    source = sample.source or f"sample {retry.stand_in(slot)} of batch {step.index}"
                    failed.append((slot, BadSample(source, error.operator or "", sample.reason)))
                attempts[slot] = attempts.get(slot, 0) + 1
            if max(attempts.values()) >= most_attempts:
                error.advice = f"None of the {most_attempts} samples tried in its slot is good."
                outcome.failure = error.with_traceback(None)
    outcome.bad = [bad for _, bad in sorted(failed, key=lambda entry: entry[0])]
    if policy == "drop" and attempts:
        outcome.dropped_slots = sorted(attempts)
        kept = [slot for slot in range(step.size) if slot not in attempts]
        outcome.batches = [workspace.take(batch, kept) for batch in outcome.batches]
    return outcome


def _with_replacements(step: Step, attempts: Mapping[int, int], is_fed: bool, policy: str) -> Step:
    if not attempts:
        return step
    # A slot that will be dropped needs no new sample: any that is good so far will do.
    if policy == "drop" and (good := [slot for slot in range(step.size) if slot not in attempts]):
        distances = {
            slot: (good[(count - 1) % len(good)] - slot) % step.size
            for slot, count in attempts.items()
        }
        return replace(step, attempts=distances, replace_within_batch=True)
    return replace(step, attempts=attempts, replace_within_batch=is_fed)


def refill(workspace: Workspace, step: Step, fed: Fed, moved: Container[Node] = ()) -> Fed:
    """A source that has moved is refilled by the worker that has its data."""
    if not step.attempts:
        return fed
    slots = [step.stand_in(slot) for slot in range(step.size)]
    return {
        node: [workspace.take(batch, slots) for batch in batches]
        for node, batches in fed.items()
        if node not in moved
    }


class BadSampleLog:
    """Counts on the consumer's side, so that what it holds never depends on the prefetching."""

    def __init__(self, policy: str, max_error_rate: float) -> None:
        self.policy, self._max_error_rate = policy, max_error_rate
        self.by_source: dict[str, BadSample] = {}
        self._read = self._bad = 0
        self._is_silent = False

    @classmethod
    def silent(cls, policy: str) -> "BadSampleLog":
        """For a batch whose bad samples have been counted before. It keeps none."""
        log = cls(policy, 1)
        log._is_silent = True
        return log

    def record(self, outcome: Outcome) -> None:
        replacements = len(outcome.bad) if self.policy == "skip" else 0
        self._read += outcome.size + replacements
        self._bad += len(outcome.bad)
        for sample in outcome.bad:
            self._note(sample)

    def state(self) -> dict[str, Any]:
        samples = [asdict(sample) for sample in self.by_source.values()]
        return {"read": self._read, "bad": self._bad, "samples": samples}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._read, self._bad = state["read"], state["bad"]
        self.by_source = {sample["source"]: BadSample(**sample) for sample in state["samples"]}

    def report_damage(self, operator: str, error: SampleError) -> None:
        if self.policy == "raise":
            error.advice = f"{error.advice} {_OTHER_POLICIES}"
            raise error
        self._note(BadSample(error.source or "", operator, error.reason))

    def _note(self, sample: BadSample) -> None:
        if not self._is_silent and self.by_source.setdefault(sample.source, sample) is sample:
            logging.getLogger("headrace").warning(
                "Left out %s: %s (%s)", sample.source, sample.reason, sample.operator
            )

    def check(self) -> None:
        if (
            len(self.by_source) > _ALWAYS_TOLERATED
            and self._bad > self._max_error_rate * self._read
        ):
            first = next(iter(self.by_source.values()))
            raise Error(
                f"{self._bad:,} of the {self._read:,} samples read so far were bad, which is over "
                f"max_error_rate={self._max_error_rate}. The first was {first.source}: "
                f"{first.reason}.",
                "Look at pipe.bad_samples for a common cause, or raise max_error_rate.",
            )
