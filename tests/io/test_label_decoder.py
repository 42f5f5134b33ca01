"""Decoding of masks, ground truth and label maps in the encodings that other tools write."""

import io
import struct
import warnings
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from matplotlib.image import imsave
from PIL import Image, ImageFilter

from qemsp_cli.errors import InputError
from qemsp_cli.io import label_decoder as label_decoder
from qemsp_cli.io import raster
from qemsp_cli.io.images import read_image
from qemsp_cli.io.labels import read_mask, read_truth
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.notices import InputWarning
from tests.helpers import assert_same_regions, make_disc, make_photo, save_image
from tests.rasters import read_labels, write_geotiff

pytestmark = pytest.mark.filterwarnings("error::qemsp_cli.notices.InputWarning")

DEFAULTS = ReadOptions()
STORED = ReadOptions(mask_values="stored")
BRIGHTNESS = ReadOptions(mask_values="brightness")
DISC = make_disc()
GRAY_DISC = DISC * np.uint8(255)
VOC_PALETTE = np.zeros((256, 3), np.uint8)
VOC_PALETTE[[1, 2, 255]] = (128, 0, 0), (0, 128, 0), (224, 224, 192)


def write_palette_image(path, indices, colors, **options):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.uint8(colors).tobytes())
    image.save(path, **{"optimize": False} | options)
    return path


def write_cutout(path, colors, alpha=GRAY_DISC):
    save_image(path, np.dstack([np.broadcast_to(np.uint8(colors), (*DISC.shape, 3)), alpha]))


def round_trip_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def blur_image(pixels, radius):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius)))


def make_resized_disc(side, method):
    return np.asarray(
        Image.fromarray(make_disc((side, side), 29 * side / 96) * np.uint8(255)).resize((96, 96), method)
    )


def make_sharp_truths():
    cracks = GRAY_DISC.copy()
    cracks[5] = 1  # thin classes, beside void
    cracks[9] = 2
    trimap = np.where(make_disc(radius=30) & ~DISC, 128, GRAY_DISC)
    squares = np.arange(256).reshape(16, 16)
    cells = np.pad(squares[..., None, None], ((0, 0), (0, 0), (0, 3), (0, 3)), "constant")
    cells[..., :3, :3] = squares[..., None, None]
    return [cracks, trimap, squares.repeat(6, 0).repeat(6, 1), cells.swapaxes(1, 2).reshape(64, 64)]


def pack_rows(ids, bit_depth):
    bits = np.unpackbits(np.uint8(ids)[..., np.newaxis], axis=-1)[..., -bit_depth:]
    return np.packbits(bits.reshape(len(ids), -1), axis=-1)


def write_gray_png(path, ids, bit_depth, transparent_value=None):
    chunks = [(b"IHDR", struct.pack(">IIB4x", *ids.shape[::-1], bit_depth))]
    if transparent_value is not None:
        chunks.append((b"tRNS", struct.pack(">H", transparent_value)))
    chunks.append((b"IDAT", zlib.compress(np.pad(pack_rows(ids, bit_depth), ((0, 0), (1, 0))).tobytes())))
    chunks.append((b"IEND", b""))
    parts = [len(data).to_bytes(4) + tag + data + zlib.crc32(tag + data).to_bytes(4) for tag, data in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    return path


def write_gray_bmp(path, ids, bit_depth, levels):
    palette = b"".join(bytes([level, level, level, 0]) for level in levels)
    pixels = pack_rows(ids[::-1], bit_depth).tobytes()
    offset = 54 + len(palette)
    header = struct.pack("<2sI4xI", b"BM", offset + len(pixels), offset)
    info = struct.pack("<IiiHH16xII", 40, *ids.shape[::-1], 1, bit_depth, len(levels), 0)
    path.write_bytes(header + info + palette + pixels)


def read_salient_mask(path, options=DEFAULTS):
    return read_truth(path, options, is_graded=True)[0].find_salient_pixels()[0]


BLURRED = blur_image(GRAY_DISC, 2)
DISC_WRITERS = {
    "inverted_floats.tif": lambda path: tifffile.imwrite(path, np.float32(DISC), photometric="miniswhite"),
    "red_on_white.png": lambda path: write_palette_image(path, DISC, [[255] * 3, [255, 0, 0]]),
    "transparent_entry.gif": lambda path: write_palette_image(
        path, DISC, [[255] * 3, [0] * 3], transparency=0
    ),
    "black_cutout.png": lambda path: write_cutout(path, 0),
    "white_cutout.png": lambda path: write_cutout(path, 255),
    "feathered_cutout.png": lambda path: write_cutout(path, 255, blur_image(GRAY_DISC, 0.6)),
    "photo_cutout.png": lambda path: write_cutout(
        path, make_photo(0, (96, 96)) * (np.arange(96) != 48)[:, None]
    ),
    "cutout.tif": lambda path: write_cutout(path, 0),
    "one_bit.png": lambda path: Image.fromarray(DISC).save(path),
    "white_is_zero.tif": lambda path: tifffile.imwrite(path, GRAY_DISC, photometric="miniswhite"),
    "fax.tif": lambda path: tifffile.imwrite(path, DISC, photometric="miniswhite"),
    "white_is_zero_geo.tif": lambda path: write_geotiff(path, GRAY_DISC, photometric="miniswhite"),
    "fax_geo.tif": lambda path: write_geotiff(path, np.uint8(DISC), photometric="miniswhite", nbits=1),
    "lossless.webp": lambda path: Image.fromarray(GRAY_DISC).save(path, lossless=True),
    "png_bytes.jpg": lambda path: Image.fromarray(GRAY_DISC).save(path, "PNG"),
    "tiff_bytes.png": lambda path: Image.fromarray(GRAY_DISC).save(path, "TIFF"),
    "ones.npy": lambda path: np.save(path, DISC),
}


@pytest.mark.parametrize("name", DISC_WRITERS)
def test_disc_decodes_identically_as_mask_truth_and_saliency_truth(tmp_path, name):
    warnings.simplefilter("ignore", InputWarning)
    DISC_WRITERS[name](path := tmp_path / name)
    assert_same_regions(read_truth(path, DEFAULTS)[0].ids, DISC)
    (truth,) = read_truth(path, DEFAULTS, is_graded=True)
    assert np.array_equal(read_mask(path, DEFAULTS), DISC) and np.array_equal(
        truth.find_salient_pixels()[0], DISC
    )


@pytest.mark.parametrize(
    "pixels",
    [
        *(blur_image(GRAY_DISC, radius) for radius in (0.5, 2, 6)),
        *(round_trip_jpeg(GRAY_DISC, quality) for quality in (20, 75, 98)),
        make_resized_disc(384, Image.Resampling.BOX),
        make_resized_disc(24, Image.Resampling.BILINEAR),
        make_resized_disc(300, Image.Resampling.LANCZOS),
        np.dstack([round_trip_jpeg(GRAY_DISC, 75)] * 3),
    ],
)
def test_soft_mask_is_binarized(tmp_path, pixels):
    warnings.simplefilter("ignore", InputWarning)
    path = save_image(tmp_path / "a.png", pixels)
    ids = read_truth(path, DEFAULTS)[0].ids
    assert len(np.unique(ids)) == 2 and np.mean((ids != 0) != DISC) < 0.04
    assert np.array_equal(read_mask(path, DEFAULTS), ids != 0)


@pytest.mark.parametrize("ids", make_sharp_truths())
def test_sharp_regions_are_not_binarized(tmp_path, ids):
    assert np.array_equal(read_truth(save_image(tmp_path / "a.png", np.uint8(ids)), DEFAULTS)[0].ids, ids)


@pytest.mark.parametrize("degrade", [lambda ids: blur_image(ids, 1), lambda ids: round_trip_jpeg(ids, 75)])
def test_degraded_class_map_is_rejected_unless_graded(tmp_path, degrade):
    warnings.simplefilter("ignore", InputWarning)
    ids = np.uint8(40 * (1 + DISC + 2 * make_disc(radius=12)))
    with pytest.raises(InputError, match="blurred, resized or saved as JPEG"):
        read_truth(save_image(tmp_path / "a.png", degrade(ids)), DEFAULTS)
    (graded,) = read_truth(tmp_path / "a.png", DEFAULTS, is_graded=True)
    assert (
        graded.find_salient_pixels()[0][make_disc(radius=9)].all()
        and not graded.find_salient_pixels()[0][0].any()
    )


def test_read_labels_rejects_overlay_and_accepts_random_colors(tmp_path):
    with pytest.raises(InputError, match="overlay"):
        read_labels(save_image(tmp_path / "overlay.png", make_photo()), DEFAULTS)
    ids = np.arange(768).reshape(24, 32).repeat(2, 0).repeat(2, 1)
    colors = np.random.default_rng(0).integers(256, size=(768, 3), dtype=np.uint8)
    assert_same_regions(read_labels(save_image(tmp_path / "random.png", colors[ids]), DEFAULTS), ids)


@pytest.mark.parametrize(
    ("file_format", "options"), [("JPEG", {}), ("WEBP", {}), ("TIFF", {"compression": "jpeg"})]
)
@pytest.mark.parametrize("reader", [read_truth, read_mask, read_labels])
def test_lossy_file_is_rejected_regardless_of_suffix(tmp_path, file_format, options, reader):
    Image.fromarray(GRAY_DISC).save(tmp_path / "a.png", file_format, **options)
    with pytest.raises(InputError, match="compression changes ids"):
        reader(tmp_path / "a.png", DEFAULTS)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "wide.tif"])
def test_voc_void_is_excluded_from_regions_and_foreground(tmp_path, name):
    ids = np.uint8(np.where(DISC, 1 + make_disc(radius=9), 255 * make_disc(radius=33)))
    if name == "wide.tif":
        tifffile.imwrite(tmp_path / name, ids, colormap=VOC_PALETTE.T.astype(np.uint16) * 257)
    else:
        write_palette_image(tmp_path / name, ids, VOC_PALETTE)
    (truth,) = read_truth(tmp_path / name, DEFAULTS)
    is_salient, labeled = truth.find_salient_pixels()
    assert truth.void == 255 and np.array_equal(labeled, ids != 255)
    assert np.array_equal(is_salient[labeled], DISC[labeled])


@pytest.mark.parametrize("name", ["colors.png", "reordered.gif"])
def test_converted_voc_truth_keeps_void(tmp_path, name):
    classes = DISC * np.uint8(2)
    classes[:3] = 255
    if name.endswith("gif"):
        write_palette_image(tmp_path / name, classes, VOC_PALETTE, optimize=True)
    else:
        save_image(tmp_path / name, VOC_PALETTE[classes])
    foreground, labeled = read_truth(tmp_path / name, DEFAULTS)[0].find_salient_pixels()
    assert np.array_equal(labeled, classes != 255) and np.array_equal(foreground & labeled, classes == 2)


@pytest.mark.parametrize("mode", ["L", "P"])
def test_8_bit_photograph_is_rejected(tmp_path, mode):
    Image.open(Path(__file__).parents[2] / "sample_images/photos/coffee.jpg").quantize().convert(mode).save(
        path := tmp_path / "a.png"
    )
    for reader in (read_labels, read_truth):
        with pytest.raises(InputError, match="photograph"):
            reader(path, DEFAULTS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "ids",
    [
        np.random.default_rng(0).integers(0, 200, (200, 200), np.uint8),
        np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(2, axis=0).repeat(2, axis=1),
        np.arange(250, dtype=np.uint8)[:, None].repeat(250, axis=1),
        GRAY_DISC[48:49],
    ],
    ids=["scattered", "tiny", "rows", "one row"],
)
def test_dense_8_bit_label_map_is_accepted(tmp_path, ids):
    save_image(tmp_path / "a.png", ids)
    assert np.array_equal(read_truth(tmp_path / "a.png", DEFAULTS)[0].ids, ids)


@pytest.mark.parametrize("read_foreground", [read_mask, read_salient_mask])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: tifffile.imwrite(path, DISC),
        lambda path: tifffile.imwrite(path, DISC * np.uint8(255), photometric="miniswhite"),
        lambda path: write_palette_image(path, DISC, [[255] * 3, [0] * 3]),
        lambda path: write_geotiff(path, np.uint8(DISC), photometric="miniswhite", nbits=1),
    ],
)
def test_tiff_mask_ignores_photometric_tag_and_color_table(tmp_path, write, read_foreground):
    write(tmp_path / "mask.tif")
    assert np.array_equal(read_foreground(tmp_path / "mask.tif", DEFAULTS), DISC)


@pytest.mark.parametrize("read_foreground", [read_mask, read_salient_mask])
@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("classes", [DISC * (1 + make_disc(radius=9)), DISC * 2])
def test_color_palette_mask_is_its_nonzero_indices(tmp_path, suffix, classes, read_foreground):
    path = write_palette_image(tmp_path / f"mask.{suffix}", classes, [[255] * 3, [255, 0, 0], [50] * 3])
    assert np.array_equal(read_foreground(path, DEFAULTS), DISC)


@pytest.mark.parametrize("read_foreground", [read_mask, read_salient_mask])
@pytest.mark.parametrize("suffix", ["png", "gif", "bmp"])
@pytest.mark.parametrize("colors", [[[255] * 3, [0] * 3], [[252, 254, 252], [30] * 3]])
def test_gray_palette_with_light_entry_0_needs_mask_values(tmp_path, suffix, colors, read_foreground):
    path = write_palette_image(tmp_path / f"mask.{suffix}", DISC, colors)
    with pytest.raises(InputError, match=r"ambiguous.*--mask-values stored.*--mask-values brightness"):
        read_foreground(path, DEFAULTS)
    assert np.array_equal(read_foreground(path, STORED), DISC)
    assert np.array_equal(read_foreground(path, BRIGHTNESS), ~DISC)
    assert np.array_equal(read_truth(path, DEFAULTS)[0].ids, DISC)


def test_palette_padding_does_not_make_a_mask_ambiguous(tmp_path):
    path = write_palette_image(tmp_path / "mask.gif", DISC, [[30] * 3, [254] * 3])
    assert np.array_equal(read_mask(path, DEFAULTS), DISC)


@pytest.mark.parametrize("read_foreground", [read_mask, read_salient_mask])
def test_colormapped_mask_is_rejected(tmp_path, read_foreground):
    imsave(path := tmp_path / "mask.png", DISC)
    with pytest.raises(InputError, match="no background"):
        read_foreground(path, DEFAULTS)
    assert np.array_equal(read_foreground(path, BRIGHTNESS), DISC)


def test_streamed_mask_is_checked_beyond_its_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(raster, "_SAMPLE_PIXELS", 96 * 16)
    monkeypatch.setattr(label_decoder, "WINDOW_PIXELS", 96 * 5)
    colors = np.uint8([[0, 90, 0], [200, 0, 0]])[np.uint8(DISC)]
    colors[2, 2] = 0
    tifffile.imwrite(path := tmp_path / "colors.tif", colors, tile=(16, 16))
    assert np.array_equal(read_mask(path, DEFAULTS), colors.any(axis=-1))
    tifffile.imwrite(path := tmp_path / "soft.tif", BLURRED, tile=(16, 16))
    with pytest.warns(InputWarning, match="binarized"):
        assert np.array_equal(read_mask(path, DEFAULTS), BLURRED > 127)


@pytest.mark.parametrize("suffix", ["png", "npy"])
@pytest.mark.parametrize("thin_ids", [(85, 170), range(20, 240, 20), range(5, 245, 8)])
@pytest.mark.parametrize("first_row", [2, 100])
def test_thin_classes_beside_255_keep_their_ids(tmp_path, suffix, thin_ids, first_row):
    ids = np.zeros((164, 96), np.uint8)
    ids[70:100, 30:60] = 255
    ids[first_row : first_row + 2 * len(thin_ids) : 2] = np.uint8(thin_ids)[:, np.newaxis]
    path = tmp_path / f"truth.{suffix}"
    np.save(path, ids) if suffix == "npy" else save_image(path, ids)
    assert np.array_equal(read_truth(path, DEFAULTS)[0].ids, ids)
    assert np.array_equal(read_mask(path, DEFAULTS), ids != 0)


def test_only_8_bit_image_files_are_binarized(tmp_path):
    path = save_image(tmp_path / "soft.png", BLURRED)
    with pytest.warns(InputWarning, match="--mask-values stored"):
        assert np.array_equal(read_truth(path, DEFAULTS)[0].ids != 0, BLURRED > 127)
    assert np.array_equal(read_truth(path, STORED)[0].ids, BLURRED)
    np.save(tmp_path / "soft.npy", BLURRED)
    assert np.array_equal(read_truth(tmp_path / "soft.npy", DEFAULTS)[0].ids, BLURRED)
    pixels_16_bit = BLURRED * np.uint16(257)
    assert np.array_equal(
        read_truth(save_image(tmp_path / "pixels_16_bit.png", pixels_16_bit), DEFAULTS)[0].ids, pixels_16_bit
    )


def test_saliency_truth_thresholds_intensities_but_not_ids(tmp_path):
    ids = np.uint8(DISC * (1 + 2 * make_disc(radius=9)))
    assert np.array_equal(read_salient_mask(save_image(tmp_path / "ids.png", ids)), DISC)
    graded = save_image(tmp_path / "graded.png", ids * 85)
    with pytest.warns(InputWarning, match="--mask-values stored"):
        assert np.array_equal(read_salient_mask(graded), ids == 3)
    assert np.array_equal(read_salient_mask(graded, STORED), DISC)


PACKED_WRITERS = {
    "gray.png": write_gray_png,
    "gray.tif": lambda path, ids, depth: write_geotiff(path, ids, nbits=depth, crs=None, transform=None),
    "geo.tif": lambda path, ids, depth: write_geotiff(path, ids, nbits=depth),
    "inverted.tif": lambda path, ids, depth: write_geotiff(path, ids, nbits=depth, photometric="miniswhite"),
    "gray.pgm": lambda path, ids, depth: path.write_bytes(b"P5 32 4 %d\n" % (2**depth - 1) + ids.tobytes()),
    "ramp.bmp": lambda path, ids, depth: write_gray_bmp(
        path, ids, 4 if depth > 1 else 1, np.linspace(0, 255, 2**depth, dtype=int)
    ),
    "identity.bmp": lambda path, ids, depth: write_gray_bmp(path, ids, 4, range(2**depth)),
    "wide.bmp": lambda path, ids, depth: write_gray_bmp(
        path, ids, 8, np.linspace(0, 255, 2**depth, dtype=int)
    ),
}


@pytest.mark.parametrize("name", PACKED_WRITERS)
@pytest.mark.parametrize("bit_depth", [1, 2, 4])
def test_packed_gray_keeps_its_ids(tmp_path, name, bit_depth):
    ids = np.tile(np.uint8([0, 1, 2, 15]).repeat(8), (4, 1)) & (2**bit_depth - 1)
    PACKED_WRITERS[name](tmp_path / name, ids, bit_depth)
    assert np.array_equal(read_labels(tmp_path / name, DEFAULTS), ids)
    assert np.array_equal(read_mask(tmp_path / name, DEFAULTS), ids != 0)


def test_packed_gray_png_keeps_its_transparency_and_display_range(tmp_path):
    ids = np.tile(np.uint8([0, 1, 2, 15]), (4, 2))
    path = write_gray_png(tmp_path / "a.png", ids, 4, transparent_value=2)
    assert np.array_equal(read_labels(path, DEFAULTS), ids)
    assert np.array_equal(read_mask(path, DEFAULTS), np.isin(ids, [1, 15]))
    assert np.array_equal(read_image(path, DEFAULTS).pixels[..., 0], ids * 17)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32])
@pytest.mark.parametrize("ids", [(0, 1, 2, 3), (0, 1, 2, 41), (-1, 0, 1, 7)])
def test_rescaled_nifti_keeps_its_ids(tmp_path, dtype, ids):
    volume = np.random.default_rng(0).choice(np.float64(ids), (4, 5, 6))
    nibabel.Nifti1Image(volume.T, np.eye(4), dtype=dtype).to_filename(path := tmp_path / "a.nii.gz")
    assert np.array_equal(read_truth(path, DEFAULTS)[0].ids, volume)
    assert np.array_equal(read_mask(path, DEFAULTS), volume != 0)


def test_rescaled_nifti_keeps_real_fractions(tmp_path):
    volume = np.random.default_rng(0).choice([0, 0.5, 1], (4, 5, 6))
    nibabel.Nifti1Image(volume.T, np.eye(4), dtype=np.int16).to_filename(path := tmp_path / "a.nii")
    np.testing.assert_allclose(read_labels(path, DEFAULTS), volume, atol=1e-4)


@pytest.mark.parametrize("first_row", [0, 24])
def test_many_thin_classes_are_not_a_soft_edge(tmp_path, first_row):
    ids = np.zeros((64, 80), np.uint8)
    ids[20:44, 20:44] = 255
    ids[first_row : first_row + 16 : 2] = np.arange(15, 240, 30)[:, np.newaxis]
    [truth] = read_truth(save_image(tmp_path / "a.png", ids), DEFAULTS)
    assert np.array_equal(truth.ids, ids)
