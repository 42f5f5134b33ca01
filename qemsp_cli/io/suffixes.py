"""File name suffixes, which a directory search selects, and signatures, which identify a file's contents."""

import os
from functools import lru_cache

TIFF = frozenset({".tif", ".tiff", ".btf", ".tf8", ".svs"})
NETPBM = frozenset({".pgm", ".ppm", ".pnm"})
JPEG = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"})
BITMAPS = JPEG | NETPBM | {".png", ".bmp", ".gif", ".webp"}  # formats for one 2-D image
NIFTI = frozenset({".nii", ".nii.gz"})
ENVI = frozenset({".img", ".bsq", ".bil", ".bip"})  # other data files are found through their .hdr
GDAL = ENVI | {".hdr", ".jp2", ".j2k", ".vrt"}
TEXT = frozenset({".csv", ".tsv", ".txt"})
MATRICES = TEXT | {".mat", ".seg"}  # label formats without raster metadata

# Unsupported image formats. A search reports them as errors, so that no image is skipped silently.
UNSUPPORTED = frozenset(
    {".heic", ".heif", ".hif", ".avif", ".jxl", ".exr", ".psd", ".tga", ".pbm", ".pfm"}
    | {".h5", ".hdf5", ".hdf", ".he5", ".nc", ".npz", ".sid", ".ecw", ".ntf"}
    | {".dcm", ".nrrd", ".mha", ".mhd", ".mgz", ".mrc", ".fits"}
    | {".czi", ".nd2", ".lif", ".lsm", ".ims", ".oib", ".ndpi", ".scn", ".mrxs", ".vsi", ".qptiff"}
    | {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw", ".raw"}
)
ARRAYS = TIFF | NETPBM | NIFTI | GDAL | {".png", ".npy"}  # formats that preserve values
IMAGES = ARRAYS | BITMAPS | UNSUPPORTED
LABELS = ARRAYS | MATRICES | {".bmp", ".gif", ".webp"}

SIGNATURES: dict[str, tuple[bytes, ...]] = {  # the first bytes of a file, by its format's usual suffix
    ".jpg": (b"\xff\xd8\xff",),
    ".png": (b"\x89PNG",),
    ".tif": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    ".npy": (b"\x93NUMPY",),
    ".webp": (b"RIFF",),
    ".bmp": (b"BM",),
    ".gif": (b"GIF8",),
    ".pgm": (b"P2", b"P5"),
    ".ppm": (b"P3", b"P6"),
    ".jp2": (b"\0\0\0\x0cjP  ",),
    ".j2k": (b"\xff\x4f\xff\x51",),  # the SOC and SIZ markers
    # The first field of a NIfTI-1 or NIfTI-2 header is its size, in either byte order.
    ".nii": tuple(size.to_bytes(4, order) for size in (348, 540) for order in ("little", "big")),
    ".nii.gz": (b"\x1f\x8b",),
    ".mat": (b"MATLAB",),
    ".seg": (b"format ascii",),
}

VOID_FILE_NAME = "void.json"  # declares the label of unlabeled pixels for a ground truth directory
SYSTEM_DIRECTORIES = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)


@lru_cache(16)  # a task asks for the same paths repeatedly
def split_suffix(path: str) -> tuple[str, str]:
    """Return the stem and the lowercase suffix of `path`, counting .nii.gz as one suffix."""
    stem, suffix = os.path.splitext(path)  # pathlib is too slow to call for every file
    if suffix.lower() == ".gz" and stem.lower().endswith(".nii"):
        return stem[:-4], ".nii.gz"
    return stem, suffix.lower()


def get_suffix(path: str) -> str:
    """Return the lowercase suffix of `path`."""
    return split_suffix(path)[1]


def detect_suffix(head: bytes) -> str | None:
    """Return the suffix of the format whose files start with `head`, or None."""
    return next((suffix for suffix, signatures in SIGNATURES.items() if head.startswith(signatures)), None)
