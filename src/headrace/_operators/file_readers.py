"""Reading whole files."""

from collections.abc import Sequence

import numpy as np

from headrace._batch import Array, Batch, Workspace
from headrace._enums import DALIDataType
from headrace._graph import values
from headrace._graph.arguments import Hint, Maybe, Option
from headrace._graph.contents import Content
from headrace._graph.operator import Operator, Step, operator
from headrace._operators.readers import Contents, Reader
from headrace._storage.file_list import read_file_list
from headrace._storage.file_table import FileOrigins, FileTable, Ragged
from headrace._storage.folders import list_classes
from headrace._storage.names import Names
from headrace.errors import ArgumentError, ArgumentTypeError

_EXTENSIONS = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"


class FileChoice(Reader):
    """A reader whose samples are whole files."""

    file_root = Maybe(values.path, "The folder to list, or the one that relative names start from.")
    files = Maybe(values.list_of(values.path), "The files' names.")

    def check(self) -> None:
        super().check()
        self.refuse_together(["files"], ["file_list"])
        if not self.given("file_root", "file_list", "files"):
            raise ArgumentError("No files are named.", "Pass file_root, file_list or files.")
        if self.files == []:
            raise ArgumentError(
                "`files` is empty.", "Check the pattern or the folder that the list came from."
            )


@operator("readers.file")
class File(FileChoice):
    """Reads whole files, and gives their bytes and their labels.

    The files come from `files`, from `file_list`, or from the subfolders of `file_root`, which are
    numbered as classes in byte order.
    """

    output_contents = Content.FILES, Content.LABELS

    file_list = Maybe(
        values.path,
        "A text file with a name and its labels on each line. Names start from its folder.",
    )
    labels = Maybe(
        values.list_of(values.label),
        "The labels of `files`. Without it, a file's label is its index.",
    )
    file_filters = Option(
        values.list_of(values.text),
        [f"*.{extension}" for extension in _EXTENSIONS.split()],
        "Glob patterns for the files to list.",
    )
    dir_filters = Maybe(values.list_of(values.text), "Glob patterns for the subfolders to list.")
    case_sensitive_filter = Option(
        values.boolean, False, "Whether the patterns tell upper case from lower."
    )

    def check(self) -> None:
        super().check()
        if self.labels is not None and len(self.labels) != len(self.files or ()):
            raise ArgumentError(
                f"There are {len(self.labels)} `labels` for {len(self.files or ())} `files`.",
                "Give one label for each of `files`. Folders and `file_list` bring their own.",
            )

    def output_count(self) -> int:
        return 2

    def find_samples(self) -> Contents:
        root = self.file_root or ""
        if self.files is not None:
            labels = np.array(self.labels) if self.labels else np.arange(len(self.files))
            labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int32)
            self._table, self._labels = FileTable(root, Names.of(self.files)), Ragged(labels)
        elif self.file_list is not None:
            self._table, self._labels = read_file_list(self.file_list, self.file_root)
        else:
            self._table, counts = list_classes(
                root, self.file_filters, self.dir_filters or (), self.case_sensitive_filter
            )
            self._labels = Ragged(np.arange(len(counts), dtype=np.int32).repeat(counts))
        return Contents.of_files(self._table, self._labels.rows)

    def read(self, workspace: Workspace, indices: Array) -> Sequence[Batch]:
        files = self._table.read(workspace, indices)
        return files, self._labels.batch(indices, FileOrigins(self._table, indices))


@operator("io.file.read")
class Read(Operator):
    """Reads the files whose paths or URLs it is given, each as a 1-D uint8 tensor."""

    output_contents = (Content.FILES,)
    devices = ("cpu",)
    inputs = ("filepaths",)

    dont_use_mmap = Hint()
    use_o_direct = Hint()

    def run(self, workspace: Workspace, step: Step, *inputs: Batch) -> Sequence[Batch]:
        (paths,) = inputs
        if paths.dtype not in (DALIDataType.UINT8, DALIDataType.INT8) or paths.ndim != 1:
            raise ArgumentTypeError(
                f"Each path must be a 1-D uint8 tensor, but is {paths.ndim}-D "
                f"{paths.dtype.name.lower()}.",
                "Make it with np.frombuffer(path.encode(), np.uint8).",
            )
        text, ends = paths.flat().tobytes(), paths.counts.cumsum()
        names = Names(text, ends)
        if b"\0" in text:  # paths that were padded to one length
            names = Names.of(name.rstrip("\0") for name in names)
        return [FileTable("", names).read(workspace, np.arange(len(names)))]
