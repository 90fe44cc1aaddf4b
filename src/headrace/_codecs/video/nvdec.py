"""Decoding on the GPU's video engines, through PyNvVideoCodec."""

import contextlib
import functools
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _native
from headrace._batch import Workspace
from headrace._codecs.video.colors import depth_of
from headrace._codecs.video.index import Run, Stream
from headrace._codecs.video.syntax import syntax_of

# These standards fix every bit of a picture. For the older ones, NVDEC's differ from FFmpeg's.
_CODECS = {"h264": "H264", "hevc": "HEVC", "vp8": "VP8", "vp9": "VP9", "av1": "AV1"}
_FORMATS = ("yuv420p", "yuvj420p", "yuv420p10le", "yuv420p12le")
_MOST_IDLE_SESSIONS = 32

_loading = threading.Lock()


class NvdecFailure(Exception):
    """The CPU decides whether the file is at fault."""


@functools.cache
def _library() -> Any:
    try:
        import PyNvVideoCodec
    except (ImportError, RuntimeError, OSError) as error:
        logging.getLogger("headrace").warning(
            "Video is decoded on the CPU, since PyNvVideoCodec cannot be loaded: %s. It comes with "
            "Headrace's video extra. A container needs NVIDIA_DRIVER_CAPABILITIES=compute,video.",
            str(error).partition("\n")[0],
        )
        return None
    return PyNvVideoCodec


def _library_errors() -> tuple[type[Exception], ...]:
    library = _library()
    return RuntimeError, library.PyNvVCException, library.PyNvVCExceptionUnsupported


@functools.cache
def _capabilities(gpu_id: int, codec: str, depth: int) -> Mapping[str, int]:
    library = _library()
    with contextlib.suppress(*_library_errors()):
        kind = getattr(library.cudaVideoCodec, _CODECS[codec])
        return dict(library.GetDecoderCaps(gpuid=gpu_id, codec=kind, bitdepth=depth))
    return {}


def obstacle(gpu: _native.Gpu, stream: Stream) -> str | None:
    """Why the stream must go to the CPU, as `Pipeline.stats` puts it."""
    name = f"{stream.codec} video"
    if stream.codec not in _CODECS:
        return name
    if stream.pixel_format not in _FORMATS:
        return f"{name}, {stream.pixel_format}"
    if stream.oddity or stream.is_loosely_packed:
        return f"{name}, {stream.oddity or 'irregular'}"
    with _loading:
        if _library() is None:
            return "video, without PyNvVideoCodec"
        limits = _capabilities(gpu.id, stream.codec, depth_of(stream))
    if not limits.get("supported"):
        return f"{name}, which this GPU lacks at {depth_of(stream)} bits"
    for axis, size in (("width", stream.width), ("height", stream.height)):
        if size % 2 or not limits[f"{axis}_min"] <= size <= limits[f"{axis}_max"]:
            return f"{name}, of a size that NVDEC lacks"
    return None


class Session:
    """A decoder with a CUDA stream of its own, on which its pictures are converted too.

    So a picture's buffer is read before the decoder writes to it again, and nothing has to wait.
    """

    def __init__(self, gpu: _native.Gpu, stream: Stream) -> None:
        library = _library()
        self._lane = Workspace.standalone(gpu).lane
        self._decoder = library.CreateDecoder(
            gpuid=gpu.id,
            codec=getattr(library.cudaVideoCodec, _CODECS[stream.codec]),
            cudacontext=0,  # the primary one
            cudastream=self._lane.stream,
            usedevicememory=True,
            bWaitForSessionWarmUp=False,
        )

    def _pictures(self, stream: Stream, run: Run, packets: Sequence[Any]) -> Iterator[Any]:
        library, syntax = _library(), syntax_of(stream.codec, stream.extradata)
        packet = library.PacketData()
        for number, (data, rank) in enumerate(zip(packets, run.ranks, strict=True)):
            coded = np.frombuffer(syntax.for_nvdec(memoryview(data), number == 0), np.uint8)
            packet.bsl_data, packet.bsl, packet.pts = coded.ctypes.data, len(coded), rank
            yield from self._decoder.Decode(packet)
        yield from self._decoder.Decode(library.PacketData())  # ends the stream

    def decode(
        self,
        stream: Stream,
        run: Run,
        packets: Sequence[Any],
        format: _native.FrameFormat,
        targets: Mapping[int, list[int]],
    ) -> None:
        """Writes each wanted frame to its addresses on the GPU."""
        sample = 1 + (depth_of(stream) > 8)
        pitch, first = stream.width * sample, run.ranks[0]
        luma_size, ranks = pitch * stream.height, []
        try:
            for picture in self._pictures(stream, run, packets):
                ranks.append(rank := picture.getPTS())
                if rank in run.wanted:
                    y, u = picture.GetPtrToPlane(0), picture.GetPtrToPlane(1)
                    if u - y != luma_size:
                        raise NvdecFailure
                    for target in targets[run.wanted[rank]]:
                        format.queue(self._lane, (y, u, u + sample, pitch, pitch), target)
        finally:
            self._lane.wait()
        if [r for r in ranks if r >= first] != sorted(r for r in run.ranks if r >= first):
            raise NvdecFailure

    def __del__(self) -> None:
        vars(self).pop("_decoder", None)  # before its stream


class Sessions:
    """Creating a session takes longer than decoding a clip, so they are kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[object, Session]] = []

    def _take(self, kind: object) -> Session | None:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == kind:
                    return self._idle.pop(place)[1]
        return None

    @contextlib.contextmanager
    def borrow(self, gpu: _native.Gpu, stream: Stream) -> Iterator[Session]:
        """A session that fails is not used again."""
        kind = stream.codec, stream.height, stream.width, stream.pixel_format, stream.header
        try:
            yield (session := self._take(kind) or Session(gpu, stream))
        except _native.CudaError:
            raise
        except _library_errors() as error:
            raise NvdecFailure(error) from None
        with self._lock:
            self._idle.append((kind, session))
            oldest = self._idle.pop(0) if len(self._idle) > _MOST_IDLE_SESSIONS else None
        del oldest  # outside the lock, since that is slow
