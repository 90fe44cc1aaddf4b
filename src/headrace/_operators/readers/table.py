"""The reader of tables."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from headrace._base.enums import DALIDataType
from headrace._base.suggestions import suggest
from headrace._device.batch import Array, Batch
from headrace._device.workspace import Workspace
from headrace._formats.tables import recognition
from headrace._formats.tables.cells import Request
from headrace._graph import values
from headrace._graph.arguments import Maybe, Required
from headrace._graph.operator import Setup, operator
from headrace._operators.readers.archived import PATTERNS, some_paths
from headrace._operators.readers.dataset import Dataset
from headrace._operators.readers.streaming import table_shards
from headrace._operators.readers.streaming.reader import StreamingReader
from headrace._operators.readers.table_rows import TableRows
from headrace.errors import ArgumentError

if TYPE_CHECKING:
    from headrace._formats.tables.arrow.table import Table

_T = TypeVar("_T")


def _source(value: Any) -> Any:
    if recognition.is_instance(value, "pyarrow", "RecordBatchReader"):
        return value.read_all()  # it gives its rows once, and a table may be opened again
    if recognition.is_in_memory(value):
        return value
    if recognition.is_instance(value, "datasets", "DatasetDict"):
        raise values.Mismatch("one table", f"Pass one of its splits: {list(value)}.")
    try:
        return some_paths(value)
    except values.WrongValue:
        raise
    except values.Mismatch:
        raise values.Mismatch("paths, a pyarrow table, a DataFrame or a datasets.Dataset") from None


def _by_column(parse: values.Parser[_T]) -> values.Parser[dict[str, _T]]:
    def parse_each(value: Any) -> dict[str, _T]:
        if not isinstance(value, Mapping):
            raise values.Mismatch("a dict whose keys are columns")
        try:
            return {values.text(name): parse(each) for name, each in value.items()}
        except values.Mismatch as mismatch:
            expected = f"a dict that gives each column {mismatch}"
            raise type(mismatch)(expected, mismatch.advice) from None

    return parse_each


def _class_names(value: Any) -> list[str] | None:
    if value is None:
        return None
    parse = values.list_of(lambda name: name if isinstance(name, str) else values.integer(name))
    try:
        names = list(map(str, parse(value)))
    except values.Mismatch:
        raise values.Mismatch("a list of names") from None
    if len(set(names)) < len(names):
        raise values.WrongValue("names that all differ")
    return names


def _classes(value: Any) -> dict[str, list[str] | None]:
    if isinstance(value, Mapping):
        return _by_column(_class_names)(value)
    return dict.fromkeys(values.list_of(values.text)(value))


def _default(value: Any) -> Any:
    if isinstance(value, str | bytes):
        return value
    try:
        if (array := np.array(value)).dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise values.Mismatch("text, bytes or numbers")


def _dtype(value: Any) -> DALIDataType:
    is_text = value is str or value is DALIDataType.STRING
    return DALIDataType.STRING if is_text else values.data_type()(value)


def _where(value: Any) -> Any:
    if isinstance(value, list) or recognition.is_instance(value, "pyarrow._compute", "Expression"):
        return value
    raise values.Mismatch(
        "a pyarrow expression or a list of conditions",
        'Write pyarrow.compute.field("width") >= 256, or [("width", ">=", 256)].',
    )


@operator("readers.table")
class TableReader(StreamingReader):
    """Reads the rows of a table, and gives a dict with an output for each of `columns`.

    Numbers and lists of them come as tensors. Text, bytes, and the images and sounds of `datasets`
    come as their bytes. A row with a null is a bad sample, unless the column has a default.
    """

    first_argument = "source"
    dataset: TableRows

    source = Required(
        _source,
        f"Parquet, Arrow, CSV or JSON Lines files. {PATTERNS} It may also be a folder, a pyarrow "
        "table, a DataFrame or a datasets.Dataset.",
    )
    columns = Required(
        values.list_of(values.text), 'The columns to read. "objects.bbox" is a field of a struct.'
    )
    where = Maybe(
        _where, "Keeps the rows for which this pyarrow expression, or list of conditions, holds."
    )
    files = Maybe(values.list_of(values.text), "The columns of paths, whose files are to be read.")
    file_root = Maybe(
        values.path, "The folder that relative paths start from. The default is the table's own."
    )
    classes = Maybe(
        _classes,
        "The columns of names, which are to be numbered in sorted order. A dict gives each column "
        "its names in the order of their numbers.",
    )
    defaults = Maybe(
        _by_column(_default), "A dict with the value that stands for a column's nulls."
    )
    dtypes = Maybe(
        _by_column(_dtype),
        "A dict with the type of a column's output. types.STRING keeps a CSV file's cells as text.",
    )

    def check(self) -> None:
        super().check()
        if not self.columns or len(set(self.columns)) < len(self.columns):
            raise ArgumentError(
                f"`columns` is {self.columns}.", 'Name each one once: columns=["image", "label"].'
            )
        for argument in self.given("files", "classes", "defaults", "dtypes"):
            for name in sorted(set(getattr(self, argument)) - set(self.columns)):
                raise ArgumentError(
                    f"`{argument}` names the column {name!r}, which is not among `columns`.",
                    suggest(name, self.columns) or "Add it to `columns`.",
                )
        for name in sorted(set(self.files or ()) & set(self.classes or ())):
            raise ArgumentError(
                f"Both `files` and `classes` name the column {name!r}.", "Leave it out of one."
            )

    def output_count(self) -> int:
        return len(self.columns)

    def output_names(self) -> Sequence[str]:
        return self.columns

    def open_table(self) -> "Table":
        from headrace._formats.tables.arrow.table import Table

        given = {name: getattr(self, name) for name in self.given(*Request.__dataclass_fields__)}
        return Table(self.source, Request(**given), self.setup.report_damage)

    @functools.cached_property
    def _table(self) -> "Table":
        table = self.open_table()
        self.class_names = dict(enumerate(map(table.schemas.names_of_numbers, table.columns)))
        return table

    def find_samples(self) -> Dataset:
        return TableRows(self._table)

    def can_stream(self) -> bool:
        return table_shards.can_stream(self._table)

    def is_slow_at_random(self) -> bool:
        return self.shuffles and self.dataset.needs_streaming and self.can_stream()

    def find_shards(self) -> table_shards.TableShards:
        self.fit_window(shards := table_shards.TableShards(self._table))
        return shards

    def read_outputs(
        self, workspace: Workspace, indices: Array, outputs: Sequence[int]
    ) -> Sequence[Batch]:
        return self.dataset.read(workspace, indices, outputs)

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        # At the start, since it would otherwise end the run in the middle of an epoch.
        if not self.is_streamed and (error := self.dataset.first_fault()):
            setup.report_damage(error)
