"""`headrace index`."""

import os
import re
from collections import Counter

import click

from headrace._storage import access, paths
from headrace._storage.containers import Container, Listing
from headrace._storage.records import RecordIo, TfRecord
from headrace._storage.tar import Tar
from headrace.errors import ArgumentError, Error

_RECORDIO_MAGIC = bytes.fromhex("0a23d7ce")


def _index_path(path: str, folder: str | None) -> str:
    """Only a known extension is replaced: shards may differ in nothing but what follows a dot."""
    index = re.sub(r"\.(tar|rec|tfrec(ords?)?)$", "", path, flags=re.IGNORECASE) + ".idx"
    return index if folder is None else paths.join(folder, os.path.basename(index))


def _scan(path: str) -> tuple[Container, Listing]:
    with access.reporting("archive", path):
        stamp = access.stamp(path)
        head = access.read_range(path, stamp, 0, 512)
        container: Container = TfRecord()
        if head[257:262] == b"ustar" or re.search(r"\.(tar|tgz)\b", os.path.basename(path)):
            container = Tar()
        elif head.startswith(_RECORDIO_MAGIC):
            container = RecordIo()
        listing = container.scan(path, stamp)
    if listing.problem and not len(listing):
        raise ArgumentError(
            f"{path} is not a tar archive, a TFRecord file or a RecordIO file ({listing.problem})."
        )
    if listing.problem:
        raise ArgumentError(f"{path}: {listing.problem}.")
    return container, listing


def _write_index(job: tuple[str, str]) -> bool:
    path, target = job
    try:
        container, listing = _scan(paths.absolute(path))
        text = container.format_index(listing)
        access.write_atomically(target, text.encode(errors="surrogateescape"), "index")
    except Error as error:
        click.echo(os.fsencode(f"Error: {error}"), err=True)
        return False
    samples = text.count("\n") - isinstance(container, Tar)
    click.echo(os.fsencode(f"{target}: {samples:,} samples"))
    return True


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output-dir", metavar="FOLDER", help="The default is each file's own folder.")
def index(files: tuple[str, ...], output_dir: str | None) -> None:
    """Write index files in DALI's format.

    Each FILE is a tar archive, a TFRecord file or a RecordIO file, by path, URL or pattern.
    part.tar gets part.idx. Headrace itself needs no index files, but with them no machine has to
    walk through the archives.
    """
    try:
        jobs = {path: _index_path(path, output_dir) for path in access.expand(files, "archive")}
        if output_dir and not paths.is_url(paths.absolute(output_dir)):
            with access.reporting("folder", output_dir, "made"):
                os.makedirs(output_dir, exist_ok=True)
    except Error as error:
        raise click.ClickException(str(error)) from None
    # `data/*` matches the results of an earlier run too.
    for target in set(jobs.values()):
        jobs.pop(target, None)
    ((target, count),) = Counter(jobs.values()).most_common(1)
    if count > 1:
        raise click.ClickException(f"{count} of the files would have the same index, {target}.")
    if not all(access.map_concurrently(_write_index, list(jobs.items()), 16)):
        raise SystemExit(1)
