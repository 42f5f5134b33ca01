"""The COCO file of a data set, written with one image's annotations in memory at a time."""

import json
import pickle
from collections.abc import Iterator
from itertools import count
from typing import IO, NamedTuple

from qemsp_cli import __version__

encode_json = json.JSONEncoder(separators=(",", ":")).encode  # ASCII, since pycocotools assumes the locale


class Category(NamedTuple):
    """A class of annotations."""

    value: int
    name: str


class CocoImage(NamedTuple):
    """An image with its annotations, which are JSON objects without ids."""

    file_name: str
    height: int
    width: int
    annotations: list[tuple[Category, str]]


class CocoWriter:
    """Collects images in any order in the temporary file `spool`, and encodes them in name order."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._images: list[tuple[CocoImage, int]] = []  # with the offset of their annotations in `spool`
        self._categories: set[Category] = set()

    def add_image(self, image: CocoImage) -> None:
        """Store `image` for `encode_file`."""
        self._images.append((image._replace(annotations=[]), self._spool.tell()))
        self._categories.update(category for category, _ in image.annotations)
        pickle.dump(image.annotations, self._spool)

    def encode_file(self) -> Iterator[bytes]:
        """Yield the file in chunks, with an annotation per line."""
        self._images.sort()
        category_ids = self._assign_category_ids()
        header = {
            "info": {"description": f"Exported by qemsp {__version__}"},
            "licenses": [],
            "categories": [
                {"id": category_id, "name": category.name, "supercategory": ""}
                for category, category_id in category_ids.items()
            ],
            "images": [
                {"id": image_id, "file_name": image.file_name, "height": image.height, "width": image.width}
                for image_id, (image, _) in enumerate(self._images, 1)
            ],
        }
        yield f'{encode_json(header)[:-1]},"annotations":['.encode()
        annotation_id = 0
        for image_id, (_, offset) in enumerate(self._images, 1):
            self._spool.seek(offset)
            for category, fields in pickle.load(self._spool):
                separator = "," if annotation_id else ""
                annotation_id += 1
                ids = f'"id":{annotation_id},"image_id":{image_id},"category_id":{category_ids[category]}'
                yield f"{separator}\n{{{ids},{fields[1:]}".encode()
        yield b"\n]}\n"

    def _assign_category_ids(self) -> dict[Category, int]:
        """Return each category's value as its id, or else an unused id: CVAT reads 0 as no category."""
        categories = sorted(self._categories)
        categories_by_id = {category.value: category for category in categories if category.value > 0}
        unused_ids = count(max(categories_by_id, default=0) + 1)
        return {
            category: category.value if categories_by_id.get(category.value) == category else next(unused_ids)
            for category in categories
        }
