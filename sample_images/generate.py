"""Generate the synthetic sample images, which are rendered from their ground truth."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import rasterio
import tifffile
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

OUTPUT_DIRECTORY = Path(__file__).parent
WIDTH = 320
HEIGHT = 240


def save_image(name, pixels):
    """Write `pixels` as a PNG file at the relative path `name`."""
    (OUTPUT_DIRECTORY / name).parent.mkdir(exist_ok=True)
    iio.imwrite(OUTPUT_DIRECTORY / name, pixels, compress_level=9)


def render_scene(truth, colors, texture_strengths, seed):
    """Return an RGB image with a color and a texture strength for every label of `truth`."""
    rng = np.random.default_rng(seed)
    texture = gaussian_filter(rng.normal(size=truth.shape), 1.5) * 5 * np.take(texture_strengths, truth)
    illumination = np.linspace(-12, 12, WIDTH) + texture
    sharp = np.take(colors, truth, axis=0) + illumination[..., np.newaxis]
    return rng.normal(gaussian_filter(sharp, (0.6, 0.6, 0)), 2).clip(0, 255).astype(np.uint8)


def write_landscape():
    """Write a landscape with a house, a tree and a kite, and its ground truth."""
    canvas = Image.new("L", (WIDTH, HEIGHT), 1)
    drawing = ImageDraw.Draw(canvas)
    drawing.ellipse((236, 18, 284, 66), 2)
    drawing.polygon([(0, 150), (70, 70), (120, 118), (175, 84), (320, 165), (320, 240), (0, 240)], 3)
    drawing.ellipse((-120, 150, 420, 380), 4)
    drawing.rectangle((58, 146, 130, 200), 5)
    drawing.polygon([(48, 146), (94, 108), (140, 146)], 6)
    drawing.rectangle((86, 168, 102, 200), 7)
    drawing.line((240, 205, 246, 140), 7, 5)
    drawing.ellipse((212, 92, 280, 156), 8)
    drawing.line((94, 108, 160, 30), 9, 2)
    drawing.polygon([(160, 34), (150, 18), (172, 6), (176, 26)], 6)
    truth = np.array(canvas)
    colors = [0, 0x96BEE6, 0xF0DC82, 0x7D8C91, 0x6E9B55, 0xE1D2B9, 0xAF463C, 0x5F4632, 0x557D50, 0x32323C]
    rgb_colors = [list(color.to_bytes(3)) for color in colors]
    save_image(
        "scenes/images/landscape.png",
        render_scene(truth, rgb_colors, [0, 1, 1, 12, 14, 3, 6, 4, 20, 0], seed=0),
    )
    save_image("scenes/truth/landscape.png", truth)


def write_rgbd_ball():
    """Write an RGB-D scene of a ball that differs from the wall behind it only in depth."""
    y, x = np.indices((HEIGHT, WIDTH))
    protrusion = np.sqrt(np.maximum(75**2 - (y - 115) ** 2 - (x - 170) ** 2, 0))
    truth = np.where(protrusion > 0, 2, 1).astype(np.uint8)
    save_image("rgbd/images/ball.png", render_scene(truth, [(150, 140, 125)] * 3, [8] * 3, seed=1))
    save_image(
        "rgbd/depth/ball.png", np.where(protrusion > 0, 1500 - 2 * protrusion, 2400 + x).astype(np.uint16)
    )
    save_image("rgbd/truth/ball.png", truth)


def write_cell_volume():
    """Write a microscopy volume of bright ellipsoids, whose slice spacing is twice its pixel size."""
    rng = np.random.default_rng(2)
    spacing = np.array([1.0, 0.5, 0.5])
    shape = (32, 80, 96)
    coordinates = np.moveaxis(np.indices(shape), 0, -1) * spacing
    truth = np.zeros(shape, np.uint8)
    while (count := truth.max()) < 14:
        center = rng.uniform(5, shape * spacing - 5)
        radii = rng.uniform(4, 7, 3)
        cell = np.linalg.norm((coordinates - center) / radii, axis=-1) < 1
        if not truth[cell].any():
            truth[cell] = count + 1
    brightness = np.append(12, rng.uniform(30, 80, count))[truth]
    photon_counts = rng.poisson(gaussian_filter(brightness, 0.4 / spacing)).astype(np.uint8)
    tiff_options = {"imagej": True, "resolution": (2, 2), "compression": "zlib"}
    for name, voxels in (("images", photon_counts), ("truth", truth)):
        directory = OUTPUT_DIRECTORY / "volume" / name
        directory.mkdir(parents=True, exist_ok=True)
        metadata = {"axes": "ZYX", "spacing": 1.0, "unit": "um"}
        tifffile.imwrite(directory / "cells.tif", voxels, metadata=metadata, **tiff_options)


def write_satellite_fields():
    """Write a GeoTIFF of farmland in red, green, blue and near infrared, at a fictional site in UTM 33N."""
    rng = np.random.default_rng(3)
    y, x = np.indices((120, 160))
    plots = (y + x // 6) // 24 * 8 + (x + y // 5) // 28
    reflectances = np.array(
        [(500, 900, 400, 4200), (700, 1000, 500, 2900), (1600, 1300, 900, 2200), (300, 500, 600, 200)]
    )
    land_cover = np.where(np.abs(y - 60 - 22 * np.sin(x / 25)) < 4, 3, rng.integers(3, size=64)[plots])
    illumination = np.where(land_cover == 3, 1, rng.uniform(0.8, 1.2, 64)[plots])
    bands = rng.normal(
        gaussian_filter(reflectances[land_cover] * illumination[..., np.newaxis], (0.5, 0.5, 0)), 25
    )
    georeference = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_300_000)}
    profile = {
        "height": 120,
        "width": 160,
        "count": 4,
        "dtype": "uint16",
        "compress": "deflate",
        "predictor": 2,
    }
    (OUTPUT_DIRECTORY / "satellite").mkdir(exist_ok=True)
    with rasterio.open(OUTPUT_DIRECTORY / "satellite/fields.tif", "w", **georeference, **profile) as file:
        file.write(np.moveaxis(bands, -1, 0).astype(np.uint16))
        file.descriptions = "red", "green", "blue", "nir"


if __name__ == "__main__":
    write_landscape()
    write_rgbd_ball()
    write_cell_volume()
    write_satellite_fields()
