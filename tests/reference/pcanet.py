"""PCANet (Chen and Li, CVPR 2018) in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn

from .backbones import VGG, VGG_CHANNELS, conv, resize, scale_channels

LEVELS = (2, 3, 4, 5, 6)
# Table 1: (channels, kernel) of a level's two adaptation convs, and the channels of the transition that leaves it.
ADAPTATION = {2: (128, 3), 3: (192, 3), 4: (384, 3), 5: (384, 1)}
TRANSITION = {3: 128, 4: 256, 5: 384, 6: 384}


class Mix(nn.Conv2d):
    """A learnt weighted sum of logit maps that starts as their mean."""

    def __init__(self, count):
        super().__init__(count, 1, 1, bias=False)
        nn.init.constant_(self.weight, 1 / count)

    def forward(self, logits):
        return super().forward(torch.cat(logits, dim=1))


class Stream(nn.Module):
    """One modality's VGG-16, with the 13x13 conv as level 6."""

    def __init__(self, width):
        super().__init__()
        self.backbone = VGG(16, width)
        self.context = conv(self.backbone.channels[6], scale_channels(512, width), 13)

    def forward(self, x):
        pyramid = self.backbone(x)
        pyramid[6] = self.context(pyramid[6]).relu_()
        return pyramid


class StreamHead(nn.Module):
    def __init__(self, level, width):
        super().__init__()
        channels = scale_channels(VGG_CHANNELS[level], width)
        self.adapt = nn.ModuleList()
        if level in ADAPTATION:
            inner, kernel = scale_channels(ADAPTATION[level][0], width), ADAPTATION[level][1]
            self.adapt.extend([conv(channels, inner, kernel), conv(inner, inner, kernel)])
            channels = inner
        self.classifier = conv(channels, 1)

    def forward(self, x):
        for layer in self.adapt:
            x = layer(x).relu_()
        return self.classifier(x)


class CAFuse(nn.Module):
    """The layers of one level (Fig. 3). Calling it gives the enhanced RGB, enhanced depth and joint features."""

    def __init__(self, level, width, cross_modal, bpdc):
        super().__init__()
        self.cross_modal = cross_modal
        channels = scale_channels(VGG_CHANNELS[level], width)
        deeper = scale_channels(TRANSITION[level + 1], width) if level < 6 else 0
        if cross_modal:
            self.depth_to_rgb, self.rgb_to_depth = conv(channels, channels), conv(channels, channels)
            self.rgb_head, self.depth_head = StreamHead(level, width), StreamHead(level, width)
        self.fuse = conv(2 * channels + deeper, channels)
        self.classifier = conv(channels, 1)
        if level in TRANSITION:
            self.transition = conv(channels, scale_channels(TRANSITION[level], width))
        if bpdc:
            heads = ("rgb", "depth", "joint") if cross_modal else ("joint",)
            self.mix = nn.ModuleDict({head: Mix(7 - level) for head in heads})

    def forward(self, rgb, depth, deeper):
        if self.cross_modal:
            rgb, depth = rgb + self.depth_to_rgb(depth), depth + self.rgb_to_depth(rgb)
        parts = [rgb, depth] if deeper is None else [rgb, depth, resize(deeper, rgb.shape[-2:])]
        return rgb, depth, self.fuse(torch.cat(parts, dim=1)).relu_()


class PCANet(nn.Module):
    def __init__(self, width=1.0, cross_modal=True, bpdc=True):
        super().__init__()
        self.cross_modal, self.bpdc = cross_modal, bpdc
        self.rgb, self.depth = Stream(width), Stream(width)
        self.levels = nn.ModuleDict({str(level): CAFuse(level, width, cross_modal, bpdc) for level in LEVELS})
        self.mixture = Mix(len(LEVELS))

    def side_outputs(self, rgb, hha, stream_heads):
        rgb_pyramid, depth_pyramid = self.rgb(rgb), self.depth(hha)
        size = rgb_pyramid[2].shape[-2:]
        outputs = {"rgb": {}, "depth": {}, "joint": {}, "unmixed": {}}
        deeper, deeper_logits = None, []
        for level in reversed(LEVELS):
            block = self.levels[str(level)]
            rgb_features, depth_features, joint = block(rgb_pyramid[level], depth_pyramid[level], deeper)
            logits = {"joint": resize(block.classifier(joint), size)}
            if stream_heads:
                logits["rgb"] = resize(block.rgb_head(rgb_features), size)
                logits["depth"] = resize(block.depth_head(depth_features), size)
            outputs["unmixed"][level] = logits["joint"]
            for head, logit in logits.items():
                outputs[head][level] = block.mix[head]([logit, *deeper_logits]) if self.bpdc else logit  # Eq. 2
            deeper_logits = [outputs["joint"][level], *deeper_logits]
            if level in TRANSITION:
                deeper = block.transition(joint).relu_()
        return outputs

    def forward(self, rgb, hha):
        """Logits at half the input's size. Without `cross_modal`, `rgb` and `depth` are empty."""
        outputs = self.side_outputs(rgb, hha, stream_heads=self.cross_modal)
        return {**outputs, "mixture": self.mixture([outputs["joint"][level] for level in LEVELS])}

    def predict(self, rgb, hha):
        """The final saliency logit: level 2's mixed joint output."""
        return self.side_outputs(rgb, hha, stream_heads=False)["joint"][2]


def loss(outputs, mask):
    """Eq. 4: the total and its terms, against a mask at the logits' size."""
    logits = {f"{head}_{n}": outputs[head][n] for head in ("rgb", "depth", "joint") for n in LEVELS if outputs[head]}
    logits["mixture"] = outputs["mixture"]
    terms = {name: F.binary_cross_entropy_with_logits(logit, mask) for name, logit in logits.items()}
    return sum(terms.values()), terms
