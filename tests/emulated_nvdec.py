"""Stands in for PyNvVideoCodec on the emulator, whose device memory is the host's.

Like NVDEC it sees no container's headers, gives NV12 or P016, and reuses its buffers in each call.
"""

import ctypes
from types import SimpleNamespace

import av
import numpy as np
from video_files import planes

cudaVideoCodec = SimpleNamespace(H264="h264", HEVC="hevc", VP8="vp8", VP9="vp9", AV1="libdav1d")
created = []


class PyNvVCException(Exception):
    pass


class PyNvVCExceptionUnsupported(Exception):
    pass


class PacketData:
    bsl_data = bsl = pts = 0


def GetDecoderCaps(gpuid, codec, bitdepth):
    sizes = {"width_min": 48, "height_min": 16, "width_max": 4096, "height_max": 4096}
    return {"supported": bitdepth == 8 or codec != "h264", **sizes}


class CreateDecoder:
    def __init__(self, gpuid, codec, **settings):
        self._context = av.CodecContext.create(codec, "r")
        self._context.thread_count = 1
        self._buffers = {}
        created.append(codec)

    def _picture(self, number, frame):
        y, u, v = planes(frame)
        values = np.concatenate([y.ravel(), np.stack([u, v], axis=-1).ravel()])
        values <<= 8 * y.itemsize - frame.format.components[0].bits
        buffer = self._buffers.setdefault(number, values)
        buffer[:] = values
        addresses = buffer.ctypes.data, buffer[y.size :].ctypes.data
        return SimpleNamespace(getPTS=lambda: frame.pts, GetPtrToPlane=addresses.__getitem__)

    def Decode(self, data):
        packet = None
        if data.bsl:
            packet = av.Packet(data.bsl)
            packet.update(ctypes.string_at(data.bsl_data, data.bsl))
            packet.pts = data.pts
        try:
            frames = self._context.decode(packet)
        except av.FFmpegError as error:
            raise PyNvVCException(error) from None
        if packet is None:
            self._context.flush_buffers()
        return [self._picture(*each) for each in enumerate(frames)]
