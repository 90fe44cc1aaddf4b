"""What the image operators take."""

from headrace._enums import DALIDataType
from headrace._primitives.view import View
from headrace.errors import ArgumentError

NAME_THE_AXES = "fn.reshape(x, layout=...) names the axes, and fn.transpose orders them."
_ASSUMED = {2: "HW", 3: "HWC", 4: "FHWC", 5: "FDHWC"}


def refuse_encoded(ndim: int, dtype: DALIDataType) -> None:
    if ndim == 1 and dtype == DALIDataType.UINT8:
        raise ArgumentError(
            "The input is 1-D uint8, like an encoded file, but the operator needs images.",
            "Decode it first, with fn.decoders.image.",
        )


def expect_images(view: View, four_axes: str = "FHWC") -> None:
    """Checks the view's layout, or gives it the usual one for its rank."""
    refuse_encoded(view.ndim, view.dtype)
    if not view.layout and view.ndim not in _ASSUMED:
        raise ArgumentError(
            f"The operator needs images, clips or volumes, but the input is {view.ndim}-D.",
            "Each sample needs 2 to 5 axes. If it is a file's bytes, decode it before all else.",
        )
    view.layout = view.layout or (four_axes if view.ndim == 4 else _ASSUMED[view.ndim])
    axes = set(view.layout)
    if not {"H", "W"} <= axes <= set("FDHWC") or len(axes) < view.ndim:
        raise ArgumentError(
            f"The input's layout is {view.layout!r}, but the operator needs H and W, "
            "and besides them at most one each of F, D and C.",
            (NAME_THE_AXES),
        )


def check_per_channel(view: View, name: str, count: int) -> None:
    if count == 1:
        return
    sample = view.first_unlike("C", count) if "C" in view.layout else 0
    if sample is not None:
        channels = view.size("C")[sample] if "C" in view.layout else 1
        raise ArgumentError(
            f"`{name}` has {count} values, but the sample has {channels} channels.",
            "Give one value for all channels, or one for each.",
            sample=sample,
        )


def spatial_axes(view: View) -> str:
    return "DHW" if "D" in view.layout else "HW"
