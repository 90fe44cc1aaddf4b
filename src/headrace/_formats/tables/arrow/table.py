"""A table as the reader sees it: its parts, the columns that are asked for, and the rows."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace._base.enums import DALIDataType
from headrace._device.batch import Array
from headrace._formats.tables.arrow import columns, conversion, csv_types, nesting, sources
from headrace._formats.tables.arrow.parts import InMemory, Part, TableFile, finding_damage
from headrace._formats.tables.cells import Cells, Column, DamagedTable, Request, State, Wanted
from headrace._formats.tables.narrow_cells import narrowed
from headrace._storage import access, paths
from headrace._storage.recycling import Recycler
from headrace.errors import ArgumentError, SampleError

_T = TypeVar("_T")
_ROW = "the row's number"


class Table:
    """Opening it reads the files' footers, and the columns that are numbered as classes.

    `load` gives the values of one group of rows, and `kept` tells which of them `where` keeps.
    """

    def __init__(
        self, source: Any, request: Request, report_damage: Callable[[SampleError], None]
    ) -> None:
        self._report_damage, self._where = report_damage, _expression(request.where)
        self._wanted = _wanted_by(request, self._where)
        self.parts = sources.open_parts(source, self._wanted, report_damage)
        self._type_text_files(request)
        # The number of each part's first row in the whole table.
        self.starts = np.cumsum([0, *map(len, self.parts)])[:-1]
        self.schemas = columns.Schemas(self.parts)
        self.root, self._folders = _root_of(self.parts, request.file_root)
        self.columns = [
            columns.describe(name, request, self.schemas, self._classes(name, request))
            for name in request.columns
        ]
        self._compared = self._compared_columns()

    @property
    def is_filtered(self) -> bool:
        return self._where is not None

    def _type_text_files(self, request: Request) -> None:
        in_memory = [part for part in self.parts if isinstance(part, InMemory)]
        present = {name for part in in_memory for name in part.schema.names}
        for name in sorted(name for name in present if name in self._wanted):
            if (dtype := request.dtypes.get(name)) is not DALIDataType.STRING:
                is_name = name in (*request.files, *request.classes) or name.endswith("file_name")
                csv_types.give_types(in_memory, name, dtype, is_name)

    def for_each_part(self, work: Callable[[int], _T], if_damaged: Callable[[int], _T]) -> list[_T]:
        """Does work that reads files, given each part's number. Damage is reported."""

        def attempt(number: int) -> _T | DamagedTable:
            try:
                with access.reporting("table", self.parts[number].name), finding_damage():
                    return work(number)
            except DamagedTable as damage:
                return damage

        threads = sources.threads_for([part.name for part in self.parts])
        results = []
        for number, result in enumerate(
            access.map_concurrently(attempt, range(len(self.parts)), threads)
        ):
            if isinstance(result, DamagedTable):
                name = self.parts[number].name
                self._report_damage(SampleError._in_file(name, str(result), sources.ADVICE))
                result = if_damaged(number)
            results.append(result)
        return results

    def _classes(self, name: str, request: Request) -> Sequence[str] | None:
        """They are found in all rows, so that no shard or filter changes their numbers."""
        if name not in request.classes or request.classes[name] is not None:
            return request.classes.get(name)
        path = self.schemas.path_of(name)
        if not nesting.can_be_name(self.schemas.type_of(path)[0]):
            return []

        def names_in(number: int) -> list[str]:
            arrays = map(nesting.all_values, self.parts[number].read(path))
            names = pa.chunked_array(map(conversion.as_names, arrays), pa.large_string())
            return list(names.unique().drop_null().to_pylist())

        found = self.for_each_part(names_in, lambda _: [])
        return columns.in_class_order(name, set().union(*found))

    def _compared_columns(self) -> list[str]:
        """Those that `where` cannot do without."""
        if self._where is None:
            return []
        fields = {f.name: f for part in self.parts for f in part.schema if f.type != pa.null()}
        fields = {field.name: field for field in self.parts[0].schema} | fields
        empty = pa.schema(nesting.without_views(pa.struct(fields.values()))).empty_table()
        self._filter(empty)

        def is_needed(name: str) -> bool:
            try:
                empty.drop_columns(name).filter(self._where)
            except pa.ArrowException:
                return True
            return False

        return [name for name in fields if self._wanted.may_be_compared(name) and is_needed(name)]

    def _filter(self, table: Any) -> Any:
        try:
            return table.filter(self._where)
        except pa.ArrowException as error:
            names = [name for name, path in self.schemas.paths.items() if len(path) == 1]
            raise ArgumentError(
                f"`where` cannot be worked out for {self.parts[0].name}: "
                f"{str(error).partition(' in ')[0].strip()}.",
                f"Compare its columns with values of their own kinds. They are {names[:30]}.",
            ) from None

    def kept(self, part: int, group: int | None = None) -> Array:
        """The rows that are samples, counted from the start of the group or of the whole part."""
        own = self.parts[part]
        rows = np.arange(len(own) if group is None else own.group_sizes[group])
        if self._where is None or not len(rows):
            return rows if own.order is None else own.order
        table = pa.table(
            {name: pa.chunked_array(own.read((name,), group)) for name in self._compared}
            | {_ROW: rows}
        )
        rows = np.sort(
            self._filter(table)[_ROW].to_numpy(), kind="stable"
        )  # linear for sorted runs
        return rows if own.order is None else own.order[np.isin(own.order, rows)]

    def all_kept(self) -> tuple[Array, Array]:
        """The rows that are samples, counted through all parts, and how many each part has."""
        kept = self.for_each_part(lambda i: narrowed(self.kept(i)), lambda _: np.empty(0, np.int64))
        counts = np.array(list(map(len, kept)))
        rows = np.empty(counts.sum(), np.int64)
        for own, start, end in zip(kept, self.starts, counts.cumsum(), strict=True):
            np.add(own, start, out=rows[end - len(own) : end], dtype=np.int64)
        return rows, counts

    def load(
        self, column: Column, part: int, group: int | None = None, memory: Recycler | None = None
    ) -> Cells:
        """A column's values in a group of rows, or in the whole part. It may raise DamagedTable."""
        own = self.parts[part]
        with finding_damage():
            try:
                if group is not None and (found := self._unpack(column, part, group, memory)):
                    return found
                arrays = own.read(column.path, group)
            finally:  # a change is the better reason for a failure
                if isinstance(own, TableFile):
                    own.check_unchanged()
            cells = [conversion.cells_of(array, column, self._folders[part]) for array in arrays]
        return Cells.joined(cells or [Cells.without_values(0, column.ndim, State.NULL)])

    def locate(self, column: Column, file: TableFile, part: int) -> Cells | None:
        """As `load`, but a value's address is its offset in the file, and no value is read."""
        if column.classes is not None:
            return None
        return self._with_paths(file.locate(column.value_path, column), column, file, part)

    def _unpack(
        self, column: Column, part: int, group: int, memory: Recycler | None
    ) -> Cells | None:
        file = self.parts[part]
        if column.holds_paths or column.classes is not None or not isinstance(file, TableFile):
            return None
        cells = file.unpack(column.value_path, column, group, memory or Recycler())
        return self._with_paths(cells, column, file, part, group)

    def _with_paths(
        self, cells: Cells | None, column: Column, file: Part, part: int, group: int | None = None
    ) -> Cells | None:
        if cells is None or not (column.holds_media and cells.states.any()):
            return cells
        names = pa.chunked_array(file.read((*column.path, "path"), group))
        return conversion.with_paths(cells, names.combine_chunks(), self._folders[part])


def _wanted_by(request: Request, where: Any) -> Wanted:
    names = {each for name in request.columns for each in (name, *columns.stand_ins(name))}
    names |= {name.partition(".")[0] for name in names}
    condition = "" if where is None else str(where)
    if "FieldPath(" in condition:  # it sees only the columns that it names
        raise ArgumentError("`where` gives a column by its number.", "Give the column's name.")
    return Wanted(frozenset(names - {""}), condition)


def _expression(where: Any) -> Any:
    if where is None or isinstance(where, pc.Expression):
        return where
    try:
        return pq.filters_to_expression(where)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise ArgumentError(
            f"`where` is no list of conditions: {error}",
            'Write each as a column, a comparison and a value: [("width", ">=", 256)].',
        ) from None


def _root_of(parts: Sequence[Part], file_root: str | None) -> tuple[str, list[str]]:
    """The folder that paths start from, and what goes in front of each part's own."""
    folders = [part.folder for part in parts]
    if file_root is not None or len(set(folders)) == 1:
        return paths.absolute(folders[0] if file_root is None else file_root), [""] * len(parts)
    return "/", [os.path.join(paths.split_query(folder)[0], "") for folder in folders]
