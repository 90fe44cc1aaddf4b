"""A DICOM file's numbers. imagecodecs decodes the JPEG family, and pydicom all else."""

import functools
import itertools
import re
import struct
from collections.abc import Callable, Iterator

import numpy as np

from headrace._device.batch import Array
from headrace._formats.jpeg_scans import ends_early
from headrace._formats.medical.dicom_file import DicomFile, pydicom
from headrace._formats.medical.volumes import BadVolume

# The markers that start a frame of JPEG or JPEG-LS, and that of JPEG 2000's size.
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_JPEG_2000_START = b"\xff\x4f\xff\x51"
# All three end with the same marker. Writers pad after it.
_END = re.compile(rb"\xff\xd9.{0,8}\Z", re.DOTALL)


def _jpeg_segments(frame: bytes) -> Iterator[tuple[int, bytes]]:
    at = 2
    while frame[at] == 0xFF and (marker := frame[at + 1]) != 0xDA:
        length = -1 if marker == 0xFF else int.from_bytes(frame[at + 2 : at + 4])
        yield marker, frame[at + 4 : at + 2 + length]
        at += 2 + length


def _frame_header(frame: bytes) -> bytes:
    return next((body for marker, body in _jpeg_segments(frame) if marker in _FRAME_MARKERS), b"")


def _coded_size(frame: bytes) -> tuple[tuple[int, ...], int]:
    """The shape, and the bits of a sample."""
    if frame.startswith(b"\xff\xd8"):
        bits, *shape = struct.unpack_from(">BHHB", _frame_header(frame))
        return tuple(shape), bits
    fields = struct.unpack_from(">8x4I16xHB", frame, frame.index(_JPEG_2000_START))
    right, bottom, left, top, components, depth = fields
    return (bottom - top, right - left, components), depth % 128 + 1


def _jpeg(frame: bytes, file: DicomFile) -> Array:
    """Without a conversion of colours, which `_is_luma_and_chroma` decides on."""
    import imagecodecs

    space = "RGB" if file.samples == 3 else "GRAYSCALE"
    decode = functools.partial(imagecodecs.jpeg8_decode, colorspace=space, outcolorspace=space)
    pixels = np.asarray(decode(frame))
    if ends_early(memoryview(frame), pixels, decode):
        raise BadVolume("a compressed frame is cut off")
    return pixels


def _jpeg_ls(frame: bytes, file: DicomFile) -> Array:
    import imagecodecs

    pixels = np.asarray(imagecodecs.jpegls_decode(frame))
    is_planar = pixels.ndim == 3 and pixels.shape != (file.height, file.width, 3)
    return np.moveaxis(pixels, 0, 2) if is_planar else pixels


def _jpeg_2000(frame: bytes, file: DicomFile) -> Array:
    import imagecodecs

    return np.asarray(imagecodecs.jpeg2k_decode(frame, planar=False, numthreads=1))


def _codec(file: DicomFile) -> Callable[[bytes, DicomFile], Array] | None:
    uid = pydicom().uid
    if file.syntax in uid.JPEGTransferSyntaxes:
        return _jpeg
    if file.syntax in uid.JPEGLSTransferSyntaxes:
        return _jpeg_ls
    return _jpeg_2000 if file.syntax in uid.JPEG2000TransferSyntaxes else None


def require_decodable(file: DicomFile) -> None:
    uid = pydicom().uid
    if not _codec(file) and file.syntax not in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        raise BadVolume(
            f"the file is DICOM in the transfer syntax {file.syntax.name!r}, which is not supported"
            "\nConvert it to an uncompressed one."
        )


def _is_luma_and_chroma(frame: bytes, file: DicomFile) -> bool:
    """Where a JPEG stream and the attributes disagree, the stream is right."""
    if _codec(file) is _jpeg and file.samples == 3:
        if _frame_header(frame)[6::3].upper() == b"RGB":
            return False
        if any(m == 0xE0 and body.startswith(b"JFIF") for m, body in _jpeg_segments(frame)):
            return True
    return file.colors.startswith("YBR_FULL")


def _as_stored(pixels: Array, file: DicomFile, coded_bits: int) -> Array:
    """Codecs give signed numbers as unsigned ones, and keep an overlay in the unused bits."""
    if file.stored_type.kind == "i" and pixels.dtype.kind == "u":
        unused = 8 * file.stored_type.itemsize - min(file.bits, coded_bits)
        return np.asarray(pixels.astype(file.stored_type) << unused >> unused)
    # In JPEG 2000, the stream's number of bits is the one that counts.
    has_unused_bits = coded_bits > file.bits and _codec(file) is not _jpeg_2000
    if file.stored_type.kind == "u" and (pixels.dtype.kind == "i" or has_unused_bits):
        return np.asarray(pixels.astype(file.stored_type) & (2**file.bits - 1))
    return pixels


def _compressed_frames(file: DicomFile) -> Iterator[Array]:
    decode, shape = _codec(file), (file.height, file.width, file.samples)
    assert decode
    frames = pydicom().encaps.generate_frames(file.dataset.PixelData, number_of_frames=file.frames)
    for frame in frames:
        coded, coded_bits = _coded_size(frame)
        if coded != shape:
            raise BadVolume(f"a compressed frame has the shape {coded}, but {shape} is declared")
        # libjpeg would fill in what is missing.
        if not _END.search(frame.rstrip(b"\0")[-10:]):
            raise BadVolume("a compressed frame is cut off")
        if (pixels := decode(frame, file)).itemsize > file.stored_type.itemsize:
            raise BadVolume("a compressed frame has more bits than are declared")
        pixels = _as_stored(pixels, file, coded_bits)
        if _is_luma_and_chroma(frame, file):
            pixels = pydicom().pixels.convert_color_space(pixels, "YBR_FULL", "RGB")
        yield pixels


def frames_of(file: DicomFile) -> Iterator[Array]:
    """Each is HWC, grey or RGB, and has been through the file's table if there is one."""
    tools, count = pydicom().pixels, 0
    if _codec(file):
        frames = _compressed_frames(file)
    else:
        decoded = tools.get_decoder(file.syntax).iter_array(file.dataset)
        frames = (pixels for pixels, _ in decoded)
    for pixels in itertools.islice(frames, file.frames):
        if file.has_table:
            look_up = tools.apply_color_lut if file.channels == 3 else tools.apply_modality_lut
            pixels = look_up(pixels, file.dataset)
        count += 1
        yield pixels.reshape(file.height, file.width, -1)[..., : file.channels]
    if count < file.frames or next(frames, None) is not None:
        raise BadVolume(f"it does not have the {file.frames:,} frame(s) that it declares")
