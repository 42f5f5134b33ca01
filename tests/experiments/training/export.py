"""Export of the trained network to the ONNX file that qemsp_cli/methods/network/ runs."""

import onnx
import torch

from qemsp_cli.methods.network.runtime import STRIDE


class _InferenceModel(torch.nn.Module):
    """The network with uint8 input and boundary probabilities as output."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, rgb):
        embedding, logits = self.network(rgb.float() / 255)
        return embedding, logits.sigmoid()


def export_onnx(network, path):
    """Write `network` to `path` as an ONNX model for sides that are multiples of STRIDE."""
    example = torch.zeros((1, 4 * STRIDE, 6 * STRIDE, 3), dtype=torch.uint8)
    dynamic_axes = {axis: STRIDE * torch.export.Dim(name) for axis, name in ((1, "rows"), (2, "columns"))}
    model = torch.onnx.export(
        _InferenceModel(network).eval(),
        (example,),
        output_names=["embedding", "edges"],
        dynamic_shapes=[dynamic_axes],
        opset_version=18,
        verbose=False,
    ).model_proto
    graph = model.graph
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del element.metadata_props[:]  # stack traces, which contain paths of the training machine
    onnx.save(model, path)
