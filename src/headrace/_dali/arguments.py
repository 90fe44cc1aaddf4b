"""The arguments of DALI's operators that a definition need not declare. One that it does wins."""

from collections.abc import Mapping

_DECODERS = [f"decoders.image{kind}" for kind in ("", "_crop", "_random_crop", "_slice")]
_CROPS = ["crop", "crop_mirror_normalize", "slice"]
_RESIZES = ["experimental.resize", "resize"]
_RESAMPLERS = [
    *_RESIZES,
    *("random_resized_crop", "readers.video_resize", "resize_crop_mirror", "tensor_resize"),
]

# For each operator, the old names and the present ones.
RENAMED: Mapping[str, Mapping[str, str]] = {
    **{
        operator: {"output_dtype": "dtype"}
        for operator in (*_CROPS, "lookup_table", "rotate", "warp_affine")
    },
    "optical_flow": {"output_format": "output_grid"},
    "readers.coco": {
        "dump_meta_files": "save_preprocessed_annotations",
        "dump_meta_files_path": "save_preprocessed_annotations_dir",
        "meta_files_path": "preprocessed_annotations",
        "save_img_ids": "image_ids",
    },
    "shapes": {"type": "dtype"},
}

# Arguments that change no result in DALI either, and the operators that take them.
_WITHOUT_EFFECT = {
    "additional_decode_surfaces": ["readers.video", "readers.video_resize"],
    "affine": [*_DECODERS, "decoders.video", "experimental.inputs.video"],
    "image_type": [*_CROPS, *_RESIZES],
    "memory_stats": _DECODERS,
    "minibatch_size": _RESAMPLERS,
    "normalize_text": ["readers.nemo_asr"],
    "split_stages": _DECODERS,
    "temp_buffer_hint": _RESAMPLERS,
    "use_chunk_allocator": _DECODERS,
}

# Arguments that would change the result, and that an operator here does not have: for each
# operator, their names and what to do instead.
LACKING: dict[str, Mapping[str, str]] = {}


def ignored(operator: str) -> list[str]:
    """Every operator takes a `seed`, though it may draw nothing."""
    return ["seed", *(name for name, takers in _WITHOUT_EFFECT.items() if operator in takers)]
