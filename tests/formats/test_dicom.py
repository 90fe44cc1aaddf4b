"""fn.decoders.dicom and fn.readers.dicom_series, on files that pydicom writes."""

import io
import json
import os
import sys
import zipfile

import imagecodecs
import numpy as np
import pytest
from archives import write_tar
from click.testing import CliRunner
from helpers import assert_same, build, decoder_device, encode, outputs, picture, samples
from volume_files import plain_dicom

from headrace import Labelled, fn, types
from headrace._cli import main
from headrace._cli.doctor import self_test
from headrace.errors import ArgumentError, Error, SampleError

pydicom = pytest.importorskip("pydicom")
nib = pytest.importorskip("nibabel")
uid = pydicom.uid

VOLUME = np.random.default_rng(0).integers(-2000, 2000, (5, 6, 8)).astype(np.int16)
AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]


def item(**attributes):
    (dataset := pydicom.Dataset()).update(attributes)
    return dataset


def dicom(pixels, colors="MONOCHROME2", bits=None, syntax=None, frames=None, **attributes):
    dataset = item(SOPClassUID=uid.CTImageStorage, SeriesInstanceUID="1.2.3")
    dataset.set_pixel_data(pixels, colors, bits or 8 * pixels.itemsize)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    if frames:
        dataset.PixelData = pydicom.encaps.encapsulate(list(map(bytes, frames)))
    dataset.update(attributes)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def slice_at(pixels, position, directions=AXIAL, **attributes):
    geometry = {"ImagePositionPatient": list(position), "ImageOrientationPatient": directions}
    return dicom(pixels, **{"PixelSpacing": [0.5, 0.75], **geometry, **attributes})


def series(volume=VOLUME, **attributes):
    """Neither the names nor the instance numbers are in the order of the positions."""
    return {
        f"IM{7 * z % 5}": slice_at(pixels, [-10, -20, 2.5 * z - 4], InstanceNumber=-z, **attributes)
        for z, pixels in enumerate(volume)
    }


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def decode(files, device="cpu", **arguments):
    return outputs(
        lambda x: fn.decoders.dicom(x, device=decoder_device(device), **arguments), files
    )


def assert_refused(cases, **arguments):
    with pytest.raises(SampleError) as caught:
        decode(list(cases.values()), **arguments)
    found = {error.sample: error.reason for error in (caught.value, *caught.value.others)}
    assert {
        text: found.get(i) for i, text in enumerate(cases) if text not in found.get(i, "")
    } == {}


def report():
    dataset = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    dataset.save_as(file := io.BytesIO(), implicit_vr=True, enforce_file_format=True)
    return file.getvalue()


def test_transfer_syntaxes(device):
    """Signed numbers of 12 bits, which the JPEG codecs know only as unsigned ones."""
    coded = VOLUME.view(np.uint16) & 0xFFF
    lossless = {
        uid.JPEGLosslessSV1: [
            imagecodecs.jpeg8_encode(f, lossless=True, bitspersample=12) for f in coded
        ],
        uid.JPEGLSLossless: list(map(imagecodecs.jpegls_encode, coded)),
        uid.JPEG2000Lossless: [imagecodecs.jpeg2k_encode(f, codecformat="j2k") for f in VOLUME],
        uid.HTJ2KLossless: [imagecodecs.htj2k_encode(f, reversible=True) for f in coded],
        **dict.fromkeys([uid.RLELossless, uid.DeflatedExplicitVRLittleEndian]),
        **dict.fromkeys([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]),
    }
    scale = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
    files = [dicom(VOLUME, bits=12, syntax=s, frames=f, **scale) for s, f in lossless.items()]
    files.append(dicom(VOLUME, bits=12, PixelData=(coded | 0x5000).tobytes(), **scale))
    expected = VOLUME[..., None].astype(np.float32) / 2 - 1024
    assert_same(decode(files, device, layout="FHWC")[0], [expected] * len(files))


def test_a_stream_may_have_more_or_fewer_bits_than_are_stored():
    def lossless(frame, bits):
        frames = [imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=bits)]
        return {"syntax": uid.JPEGLosslessSV1, "frames": frames}

    signed = VOLUME[0]
    coded = signed.view(np.uint16) & 0xFFF
    jpeg_2000 = imagecodecs.jpeg2k_encode(coded, codecformat="j2k", bitspersample=12)
    jpeg_ls = imagecodecs.jpegls_encode(with_overlay := coded | 0x8000)
    files = [
        dicom(signed, bits=16, **lossless(coded, 12)),
        dicom(signed, bits=16, syntax=uid.JPEG2000Lossless, frames=[jpeg_2000]),
        dicom(coded, bits=12, **lossless(with_overlay, 16)),
        dicom(coded, bits=12, syntax=uid.JPEGLSLossless, frames=[jpeg_ls]),
    ]
    found = decode(files, layout="HWC", dtype=types.INT16)[0]
    assert_same(found, [signed[..., None]] * 2 + [coded[..., None].astype(np.int16)] * 2)


def test_colours_are_rgb():
    photo = picture(16, 24)
    jpeg = encode(photo, quality=95, subsampling=0)
    ramp = np.arange(256, dtype="<u2")
    tables = {}
    for name, table in {"Red": ramp, "Green": 2 * ramp, "Blue": 255 - ramp}.items():
        tables[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tables[f"{name}PaletteColorLookupTableData"] = table.tobytes()
    files = [
        dicom(photo, "RGB"),
        dicom(photo, "RGB", PlanarConfiguration=1, PixelData=photo.transpose(2, 0, 1).tobytes()),
        dicom(photo, "RGB", syntax=uid.JPEGLSLossless, frames=[imagecodecs.jpegls_encode(photo)]),
        dicom(index := photo[..., 0], "PALETTE COLOR", **tables),
        *(dicom(photo, c, syntax=uid.JPEGBaseline8Bit, frames=[jpeg]) for c in ("YBR_FULL", "RGB")),
    ]
    found = decode(files, layout="HWC", dtype=types.UINT16)[0]
    looked_up = np.stack([ramp[index], 2 * ramp[index], 255 - ramp[index]], axis=2)
    assert_same(found[:4], [photo.astype(np.uint16)] * 3 + [looked_up])
    assert_same(found[4:], [imagecodecs.jpeg8_decode(jpeg).astype(np.uint16)] * 2, tolerance=1)


def test_monochrome1_is_inverted_within_its_range():
    pixels = np.uint16([[0, 1000, 4095]])
    table = item(LUTDescriptor=[3, 0, 16])
    table.add_new("LUTData", "US", [0, 10, 65535])
    files = [
        dicom(pixels, "MONOCHROME1", 12, ImagerPixelSpacing=[0.1, 0.2]),
        dicom(pixels, "MONOCHROME1", 12, RescaleSlope=2, RescaleIntercept=5),
        dicom(np.int16([[-2048, 0, 2047]]), "MONOCHROME1", 12),
        dicom(np.uint16([[0, 1, 2]]), "MONOCHROME1", ModalityLUTSequence=[table]),
    ]
    images, spacings, _ = decode(files, layout="HWC")
    expected = [[4095, 3095, 0], [8195, 6195, 5], [2047, -1, -2048], [65535, 65525, 0]]
    assert [image.ravel().tolist() for image in images] == expected
    np.testing.assert_array_equal(spacings[:2], np.float32([[0.1, 0.2], [np.nan] * 2]))
    (image,) = decode(files[:1], layout="HWC", invert_monochrome1=False)[0]
    assert image.ravel().tolist() == [0, 1000, 4095]


def test_a_volume_is_the_same_however_it_is_stored(device):
    sagittal = {
        f"{x}.dcm": slice_at(
            VOLUME[::-1, :, x].copy(), [0.75 * x - 10, -20, 6], SAGITTAL, PixelSpacing=[2.5, 0.5]
        )
        for x in range(8)
    }
    order = [3, 0, 4, 1, 2]
    enhanced = dicom(
        VOLUME[order] + np.int16(order)[:, None, None],
        SharedFunctionalGroupsSequence=[
            item(
                PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
                PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.75])],
            )
        ],
        PerFrameFunctionalGroupsSequence=[
            item(
                PlanePositionSequence=[item(ImagePositionPatient=[-10, -20, 2.5 * z - 4])],
                PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-z)],
            )
            for z in order
        ],
    )
    dose = slice_at(
        2 * VOLUME, [-10, -20, -4], GridFrameOffsetVector=[0, 2.5, 5, 7.5, 10], DoseGridScaling=0.5
    )
    slices = series()
    strays = {"LICENSE": b"text", "a.xml": b"<a/>", "SR1": report(), "IM0 (1)": slices["IM0"]}
    files = [zipped(slices | strays), zipped(sagittal), enhanced, dose]
    volumes, spacings, affines = decode(files, device, dtype=types.INT16)
    assert_same(volumes, [VOLUME[..., None]] * 4)
    assert_same(spacings, [np.float32([2.5, 0.5, 0.75])] * 4)
    affine = [[0, 0, -0.75, 10], [0, -0.5, 0, 20], [2.5, 0, 0, -4], [0, 0, 0, 1]]
    np.testing.assert_allclose(affines, [affine] * 4)


def test_as_stored_the_frames_of_a_file_keep_their_order():
    heights = [0, 2, 4, 6, 8], [0, -2, -4, -6, -8], [0, 4, 2, 8, 6]
    files = [slice_at(VOLUME, [0, 0, 5], GridFrameOffsetVector=each) for each in heights]
    volumes, _, affines = decode(files, orientation="stored", dtype=types.INT16)
    assert_same(volumes, [VOLUME[..., None]] * 3)
    expected = [[2, 0, 0, 5], [-2, 0, 0, 5], [np.nan] * 4]
    np.testing.assert_array_equal([affine[2] for affine in affines], expected)


def test_a_tilted_gantry_shows_in_the_affine():
    tilted = [1, 0, 0, 0, 0.96, -0.28]
    files = {f"{z}": slice_at(VOLUME[z], [0, 0, 2 * z], tilted) for z in range(5)}
    (affine,) = decode([zipped(files)])[2]
    np.testing.assert_allclose(affine[:3, :2].T, [[0, 0, 2], [0, -0.48, -0.14]])


def test_slices_that_make_no_volume_are_refused():
    good, image, end = series(), VOLUME[0], [-10, -20, 8.5]
    cases = {
        "'IM2' and 'IM1' are 5 mm apart, and most others 2.5": {
            name: file for name, file in good.items() if name != "IM4"
        },
        "'IM0' and 'X' lie at the same position": good | {"X": slice_at(image, [-10, -20, -4])},
        "2 series (of 5, 1 files)": good | {"X": slice_at(image, end, SeriesInstanceUID="1.4")},
        "'X' differ in their orientation": good | {"X": slice_at(image, end, SAGITTAL)},
        "'X' differ in their size": good | {"X": slice_at(image[1:], end)},
        "differ in their pixel spacing": good | {"X": slice_at(image, end, PixelSpacing=[1, 1])},
        "their order is unknown": good | {"X": dicom(image)},
        "'IM3': the file is empty": good | {"IM3": b""},
        "'IM3': the DICOM file is cut off": good | {"IM3": good["IM3"][:-108]},
        "holds no DICOM image": {"SR1": report()},
    }
    assert_refused({text: zipped(files) for text, files in cases.items()})
    assert_refused({"over the limit of 200": zipped(good)}, max_values=200)


def test_bad_files_are_named_as_what_they_are(monkeypatch):
    grey = picture(16, 24)[..., 0]
    jpeg, baseline = encode(grey), {"syntax": uid.JPEGBaseline8Bit}
    headers = {
        "the file is an image (JPEG)": jpeg,
        "without pixels (Basic Text SR Storage)": report(),
        "too short for the pixels": dicom(grey, Rows=60000, Columns=60000),
        "over the limit": dicom(grey, frames=[jpeg], Rows=60000, Columns=60000, **baseline),
        "transfer syntax 'MPEG2": dicom(grey, syntax=uid.MPEG2MPML, frames=[b"ab"]),
    }
    assert_refused(headers, layout="HWC")
    assert_refused({"it has 5 frames": dicom(VOLUME)}, layout="HWC")
    pixels = {
        "frame is cut off": dicom(grey, frames=[jpeg[:-30]], **baseline),
        "has the shape (16, 24, 1)": dicom(grey[:8], frames=[jpeg], **baseline),
        "the 2 frame(s)": dicom(np.stack([grey] * 2), frames=[jpeg] * 3, **baseline),
    }
    assert_refused(pixels, layout="FHWC")
    lossless = bytes(imagecodecs.jpeg8_encode(grey.copy(), lossless=True))
    for frame, syntax in ((jpeg, uid.JPEGBaseline8Bit), (lossless, uid.JPEGLosslessSV1)):
        for end in (frame.index(b"\xff\xda") + len(frame)) // 2, -4:
            cut = dicom(grey, frames=[frame[:end] + b"\xff\xd9"], syntax=syntax)
            assert_refused({"frame is cut off": cut}, layout="HWC")
    assert_refused({"does not say where": dicom(grey)})
    assert_refused({"Siemens mosaic": slice_at(grey, [0, 0, 0], ImageType=["A", "MOSAIC"])})
    with pytest.raises(SampleError, match=r"a medical image \(DICOM\)"):
        outputs(fn.decoders.image, [dicom(grey)])
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(Error, match=r"headrace\[medical\]"):
        decode([b""])


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_archives_are_held_to_their_ends_and_to_the_limit(tmp_path):
    write_tar(tmp_path / "a.tar", list(series().items()))
    whole = (tmp_path / "a.tar").read_bytes()
    assert_same(decode([whole], dtype=types.INT16)[0], [VOLUME[..., None]])
    cuts = {"tar archive is cut off": whole[: whole.index(b"IM3\0")], "cut off": whole[:700]}
    assert_refused(cuts)
    padded = {"syntax": uid.DeflatedExplicitVRLittleEndian, "ICCProfile": bytes(2**26 + 1000)}
    assert_refused({"inflates to over": dicom(VOLUME[0], **padded)}, max_values=100)


@pytest.mark.filterwarnings("ignore")
def test_mutations():
    """Whatever pydicom raises, the file is a bad sample."""
    jpeg = [imagecodecs.jpegls_encode(VOLUME[0].view(np.uint16))]
    seeds = [
        slice_at(VOLUME[0], [0, 0, 0], **more)
        for more in ({}, {"syntax": uid.JPEGLSLossless, "frames": jpeg})
    ]
    rng, accepted = np.random.default_rng(0), 0
    pipe = build(lambda: fn.decoders.dicom(fn.external_source(name="file")), batch_size=1)
    for i in range(int(os.environ.get("HEADRACE_MUTANTS", 300))):
        file = np.frombuffer(seeds[i % 2], np.uint8).copy()
        file[rng.integers(128, len(file), 2)] = rng.choice([0, 1, 48, 92, 0x80, 0xFF], 2)
        pipe.feed_input("file", [file])
        try:
            assert samples(pipe.run()[0])[0].size <= len(file)
            accepted += 1
        except SampleError:
            pass
    assert 0 < accepted <= i


def test_folders_of_slices_pair_with_nifti_masks(tmp_path):
    (tmp_path / "masks").mkdir()
    for i, name in enumerate(["1.2.10", "1.2.7", "1.2.8"]):
        write(
            tmp_path / "scans" / name,
            series(VOLUME + 100 * i) | {"DICOMDIR": b"", ".DS_Store": b""},
        )
        # As a converter writes it: the rows are reversed.
        affine = nib.affines.from_matvec(np.diag([-0.75, 0.5, 2.5]), [10, 17.5, -4])
        mask = np.uint8(VOLUME + 100 * i > 0).T[:, ::-1]
        nib.save(nib.Nifti1Image(mask, affine), tmp_path / f"masks/{name}.nii.gz")

    def graph():
        scans, _ = fn.readers.dicom_series(file_root=tmp_path / "scans", random_shuffle=True)
        masks, _ = fn.readers.file(file_root=tmp_path / "masks", random_shuffle=True)
        image = fn.cache(fn.decoders.dicom(scans)[0], limit=1e6)
        return list(Labelled(image, mask=fn.decoders.nifti(masks, dtype=types.UINT8)[0]))

    pipe = build(graph, batch_size=3)
    for _ in range(3):
        images, masks = map(samples, pipe.run())
        assert_same([np.uint8(image > 0) for image in images], masks)


@pytest.mark.parametrize(
    ("folder", "mask"),
    [
        ("1.000000-CT-{n}", "1.000000-CT-{n}"),
        ("p{n}/CT", "p{n}"),
        ("PANCREAS_{n:04}/11-24-2015-{i}/3.000000-{i}9", "label{n:04}"),
    ],
)
def test_masks_may_be_named_like_the_series_or_the_patient(tmp_path, folder, mask):
    (tmp_path / "masks").mkdir()
    for i in range(8):
        names = {"i": i, "n": 7 * i + 3}
        write(tmp_path / "scans" / folder.format(**names), {"1.dcm": b"case %d." % i})
        (tmp_path / f"masks/{mask.format(**names)}.nii.gz").write_bytes(b"case %d." % i)

    def graph():
        scans, _ = fn.readers.dicom_series(file_root=tmp_path / "scans", random_shuffle=True)
        return scans, fn.readers.file(file_root=tmp_path / "masks", random_shuffle=True)[0]

    scans, masks = map(samples, build(graph, batch_size=8).run())
    assert all(bytes(mask) in bytes(scan) for scan, mask in zip(scans, masks, strict=True))


def test_named_folders_have_labels_and_a_lost_slice_costs_its_own_series(tmp_path):
    for i, name in enumerate("abc"):
        write(tmp_path / name, {"ü" * 60 + n: file for n, file in series(VOLUME + i).items()})

    def graph():
        files, labels = fn.readers.dicom_series(
            file_root=tmp_path, files=["c/", "a", "b"], labels=[2, 0, 1]
        )
        return fn.decoders.dicom(files, dtype=types.INT16)[0], labels

    volumes, labels = map(samples, build(graph, batch_size=3).run())
    assert_same(volumes, [VOLUME[..., None] + np.int16(label) for label in labels])
    (lost := tmp_path / "a" / ("ü" * 60 + "IM4")).unlink()
    lost.symlink_to("nowhere")
    _, labels = build(graph, batch_size=3, on_error="drop").run()
    assert np.ravel(samples(labels)).tolist() == [2, 1]
    with pytest.raises(ArgumentError, match="has no DICOM files"):
        build(lambda: fn.readers.dicom_series(files=[tmp_path]), batch_size=1).run()


def test_listings_and_commands_take_files_without_an_extension(tmp_path):
    grey = picture(8, 8)[..., 0]
    files = {"1.2.840.77": dicom(grey), "IM1": dicom(grey + 1), "x.DCM": plain_dicom(grey + 2)}
    write(tmp_path, files | {"README": b"text", "mask.nii": b"", "notes.txt": b""})

    def graph():
        files, _ = fn.readers.file(file_root=tmp_path)
        return fn.decoders.dicom(files, layout="HWC", dtype=types.UINT8)[0]

    found = samples(build(graph, batch_size=4).run()[0])
    assert_same(found, [grey[..., None] + i for i in (0, 1, 2, 0)])
    result = CliRunner().invoke(main, ["check", "--json", "--device=cpu", str(tmp_path)])
    assert json.loads(result.stdout)["volumes"]["count"] == 3
    assert "DICOM" in self_test._attempt("medical")
