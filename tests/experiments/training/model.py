"""The network: a residual U-Net at scales 1/2 to 1/16, with pixel-shuffle heads for full resolution."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

_WIDTHS = (32, 48, 64, 96)  # multiples of 16, ONNX Runtime's SIMD block size
_EMBEDDING_SIZE = 8
_INITIAL_BOUNDARY_LOGIT = -3


class Convolution(nn.Module):
    """A convolution whose weights are a matrix, as Muon requires, that is also a channels-last kernel."""

    def __init__(self, in_channels, out_channels, kernel_size=3, stride=1, gain=1.0, has_norm=True):
        super().__init__()
        self.shape = (out_channels, kernel_size, kernel_size, in_channels)
        self.stride = stride
        self.padding = (kernel_size - 1) // 2
        fan_in = kernel_size * kernel_size * in_channels
        self.weight = nn.Parameter(torch.randn(out_channels, fan_in) * gain * (2 / fan_in) ** 0.5)
        self.bias = None if has_norm else nn.Parameter(torch.zeros(out_channels))
        self.norm = nn.BatchNorm2d(out_channels) if has_norm else nn.Identity()

    def forward(self, features):
        kernel = self.weight.view(self.shape).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(features, kernel, self.bias, self.stride, self.padding))


class ResidualBlock(Convolution):
    """A 3×3 convolution with an identity shortcut and a ReLU."""

    def __init__(self, width):
        super().__init__(width, width, gain=0.5)

    def forward(self, features):
        return (super().forward(features) + features).relu_()


class Network(nn.Module):
    """The U-Net with its embedding and boundary heads."""

    def __init__(self):
        super().__init__()
        stem = Convolution(3, _WIDTHS[0], kernel_size=4, stride=2)
        downsamplers = [stem, *(Convolution(fine, coarse, stride=2) for fine, coarse in pairwise(_WIDTHS))]
        self.encoders = nn.ModuleList(
            nn.Sequential(downsample, nn.ReLU(inplace=True), ResidualBlock(width))
            for downsample, width in zip(downsamplers, _WIDTHS, strict=True)
        )
        self.bottleneck = ResidualBlock(_WIDTHS[-1])
        self.upsamplers = nn.ModuleList(
            nn.Sequential(
                Convolution(coarse, fine, kernel_size=1, gain=0.5, has_norm=False),
                nn.Upsample(scale_factor=2, mode="bilinear"),
            )
            for coarse, fine in pairwise(_WIDTHS[::-1])
        )
        self.decoders = nn.ModuleList(ResidualBlock(width) for width in _WIDTHS[-2::-1])
        self.embedding, self.boundary = (
            Convolution(_WIDTHS[0], 4 * channels, kernel_size=1, gain=0.1, has_norm=False)
            for channels in (_EMBEDDING_SIZE, 1)
        )
        nn.init.constant_(self.boundary.bias, _INITIAL_BOUNDARY_LOGIT)

    def forward(self, rgb):
        """Return the (N, H, W, 8) embedding and (N, H, W) boundary logits of (N, H, W, 3) `rgb` in 0..1."""
        features = ((rgb - 0.45) * 4).permute(0, 3, 1, 2)
        skips = []
        for encode in self.encoders:
            features = encode(features)
            skips.append(features)
        features = self.bottleneck(skips.pop())
        for upsample, decode in zip(self.upsamplers, self.decoders, strict=True):
            features = decode(upsample(features) + skips.pop())
        return _shuffle_pixels(self.embedding(features)), _shuffle_pixels(self.boundary(features)).squeeze(3)


def _shuffle_pixels(blocks):
    """Return (N, 4·C, H, W) `blocks` rearranged to (N, 2·H, 2·W, C)."""
    batch_size, channels, height, width = blocks.shape
    rows = blocks.permute(0, 2, 3, 1).reshape(batch_size * height, width, 2, channels // 2).transpose(1, 2)
    return rows.reshape(batch_size, 2 * height, 2 * width, channels // 4)
