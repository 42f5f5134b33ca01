"""Region adjacency graphs, as node and edge tables or as the arrays of a graph library."""

import numpy as np

from qemsp_cli.applications.numbering import LabelChunk, find_original_ids, flatten_stack, iter_label_chunks
from qemsp_cli.applications.properties import PropertyRequest, Table, compute_properties
from qemsp_cli.core.adjacency import compute_adjacency
from qemsp_cli.core.measures import RegionGeometry, compute_moments, iter_windows

_NO_PROPERTIES = PropertyRequest()


def build_region_tables(
    labels: np.ndarray, count: int, values: np.ndarray, request: PropertyRequest = _NO_PROPERTIES
) -> tuple[Table, Table]:
    """Return the node and edge tables of labels 1..count, in memory proportional to `count`.

    `labels` may be memory-mapped, and `values`, of shape (*spatial, C), is only sliced along its first axis.
    """
    graph = _RegionGraph(LabelChunk(slice(0, 1), labels, count, np.array([0])), values, request)
    return graph.to_tables(np.arange(1, count + 1))


def build_region_arrays(
    labels: np.ndarray, count: int, values: np.ndarray, request: PropertyRequest = _NO_PROPERTIES
) -> Table:
    """Return the arrays of `build_stack_arrays` for one image, given as for `build_region_tables`."""
    graph = _RegionGraph(LabelChunk(slice(0, 1), labels, count, np.array([0])), values, request)
    return _concatenate_tables([graph.to_arrays()])


def build_stack_tables(
    stack: np.ndarray, mask: np.ndarray | None, values: np.ndarray, request: PropertyRequest = _NO_PROPERTIES
) -> tuple[Table, Table]:
    """Return the node and edge tables of arbitrary (N, *spatial) ids, with `image` as the last column."""
    node_tables = []
    edge_tables = []
    for chunk in iter_label_chunks(stack, mask):
        graph = _RegionGraph(chunk, flatten_stack(values[chunk.images]), request)
        ids = find_original_ids(chunk.labels, chunk.region_count, flatten_stack(stack[chunk.images]))
        nodes, edges = graph.to_tables(ids[1:])
        node_tables.append(nodes | {"image": chunk.images.start + graph.node_images})
        edge_tables.append(edges | {"image": chunk.images.start + graph.node_images[graph.edges[0]]})
    return _concatenate_tables(node_tables), _concatenate_tables(edge_tables)


def build_stack_arrays(
    stack: np.ndarray, mask: np.ndarray | None, values: np.ndarray, request: PropertyRequest = _NO_PROPERTIES
) -> Table:
    """Return the graph arrays that docs/formats.md lists, for arbitrary (N, *spatial) ids."""
    chunks = iter_label_chunks(stack, mask)
    graphs = (_RegionGraph(chunk, flatten_stack(values[chunk.images]), request) for chunk in chunks)
    return _concatenate_tables([graph.to_arrays() for graph in graphs])


class _RegionGraph:
    """The graph of a chunk. Nodes are numbered from 0 across it, and coordinates are per image."""

    def __init__(self, chunk: LabelChunk, values: np.ndarray, request: PropertyRequest) -> None:
        self.offsets = chunk.offsets
        self.node_counts = np.diff(chunk.offsets, append=chunk.region_count)
        self.node_images = np.repeat(np.arange(len(chunk.offsets)), self.node_counts)
        self.geometry = RegionGeometry(chunk.labels, chunk.region_count)
        for coordinates in (self.geometry.centroid, self.geometry.box_start, self.geometry.box_stop):
            coordinates[:, 0] -= self.node_images * (len(chunk.labels) // len(chunk.offsets))
        self.mean, self.variance = compute_moments(chunk.labels, chunk.region_count, values)
        self.properties = compute_properties(chunk, values, self.geometry, request)
        edges, lengths = _compute_borders(chunk.labels)
        is_same_image = self.node_images[edges[0]] == self.node_images[edges[1]]
        self.edges = edges.compress(is_same_image, axis=1)
        self.lengths = lengths[is_same_image]

    def to_tables(self, ids: np.ndarray) -> tuple[Table, Table]:
        """Return the node and edge tables, in which node n has the label `ids[n]`."""
        nodes = {"label": ids, "area": self.geometry.area}
        for names, coordinates in (
            (("centroid_z", "centroid_y", "centroid_x"), self.geometry.centroid.T),
            (("front", "top", "left"), self.geometry.box_start.T),
            (("back", "bottom", "right"), self.geometry.box_stop.T),
        ):
            nodes.update(zip(names[-len(coordinates) :], coordinates, strict=True))
        nodes["perimeter"] = self.geometry.face_counts.sum(axis=1)
        for name, columns in (("mean", self.mean.T), ("std", np.sqrt(self.variance.T))):
            nodes |= {f"{name}_{channel}": column for channel, column in enumerate(columns)}
        nodes |= self.properties
        return nodes, {"source": ids[self.edges[0]], "target": ids[self.edges[1]], "length": self.lengths}

    def to_arrays(self) -> Table:
        """Return the graph arrays, with per-image counts in `node_ptr` and `edge_ptr`."""
        directed_edges = np.concatenate([self.edges[::-1], self.edges], axis=1)
        order = directed_edges[0].argsort(kind="stable")  # also sorts by target: smaller targets come first
        directed_edges = directed_edges.take(order, axis=1)
        edge_images = self.node_images[directed_edges[0]]
        return {
            "x": np.column_stack([self.mean, *self.properties.values()]).astype(np.float32),
            "pos": self.geometry.centroid.astype(np.float32, order="C"),
            "area": self.geometry.area.copy(),
            "edge_index": directed_edges - self.offsets[edge_images],
            "edge_length": np.tile(self.lengths.astype(np.float32), 2)[order],
            "node_ptr": self.node_counts,
            "edge_ptr": np.bincount(edge_images, minlength=len(self.offsets)),
        }


def _compute_borders(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted (2, E) pairs of adjacent nodes, smaller node first, and their border lengths."""
    borders: list[np.ndarray] = []
    for window in iter_windows(labels.shape):
        layers = np.asarray(labels[window.start : window.stop + 1])
        borders.append(np.array(compute_adjacency(layers), np.int64))
        if window.stop < len(labels):  # the next window counts the overlapping layer again
            borders.append(np.array(compute_adjacency(layers[-1:]), np.int64) * [[1], [1], [-1]])
    if len(borders) == 1:
        return borders[0][:2] - 1, borders[0][2]
    first, second, lengths = np.concatenate(borders, axis=1)
    keys, inverse = np.unique(first << 32 | second, return_inverse=True)
    return np.array([keys >> 32, keys & 0xFFFFFFFF]) - 1, np.bincount(inverse, lengths).astype(np.int64)


def _concatenate_tables(tables: list[Table]) -> Table:
    """Return the concatenated columns, with counts accumulated into pointers. Empties `tables`."""
    result = {}
    for name in list(tables[0]):
        column = np.concatenate([table.pop(name) for table in tables], axis=int(name == "edge_index"))
        result[name] = np.append(0, column.cumsum()) if name.endswith("_ptr") else column
    return result
