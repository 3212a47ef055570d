"""VGG and ResNet feature pyramids in plain PyTorch, with torchvision's weight names."""

import torch.nn.functional as F
from torch import nn

VGG_CONVS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
VGG_CHANNELS = {1: 64, 2: 128, 3: 256, 4: 512, 5: 512, 6: 512}
RESNET_BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def scale_channels(channels, width):
    return max(1, round(channels * width))


def conv(inputs, outputs, kernel=1, stride=1, bias=True):
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=bias)


def resize(x, size):
    if x.shape[-2:] == size:
        return x
    return F.interpolate(x, size=size, mode="bilinear", align_corners=False)


def he_init(network):
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")


class VGG(nn.Module):
    """Level n is the pool before block n and that block's convs, so level 6 is pool5 alone.

    `levels` keeps a run of consecutive levels, whose layers keep the names they have in the whole network.
    """

    def __init__(self, depth=16, width=1.0, levels=(1, 2, 3, 4, 5, 6)):
        super().__init__()
        self.channels = {level: scale_channels(c, width) for level, c in VGG_CHANNELS.items()}
        self.features = nn.ModuleDict()
        self.taps = {}
        inputs, index = 3, 0
        for level, convs in enumerate((*VGG_CONVS[depth], 0), start=1):
            layers = [nn.MaxPool2d(2)] if level > 1 else []
            for _ in range(convs):
                layers += [conv(inputs, self.channels[level], 3), nn.ReLU(inplace=True)]
                inputs = self.channels[level]
            if level in levels:
                self.features.update({str(i): layer for i, layer in enumerate(layers, start=index)})
                if level > 1:
                    self.taps[str(index + len(layers) - 1)] = level
            index += len(layers)
        he_init(self)

    def forward(self, x):
        pyramid = {}
        for name, layer in self.features.items():
            x = layer(x)
            if name in self.taps:
                pyramid[self.taps[name]] = x
        return pyramid


def shortcut(inputs, outputs, stride):
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(conv(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs, inner, stride):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, inner, 3, stride, bias=False), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = conv(inner, inner, 3, bias=False), nn.BatchNorm2d(inner)
        self.downsample = shortcut(inputs, inner, stride)

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu_()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs, inner, stride):
        super().__init__()
        outputs = self.expansion * inner
        self.conv1, self.bn1 = conv(inputs, inner, bias=False), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = conv(inner, inner, 3, stride, bias=False), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = conv(inner, outputs, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu_()


class ResNet(nn.Module):
    """Level 2 is the stem before its max-pool; levels 3 to 6 are the four stages."""

    def __init__(self, depth=50, width=1.0):
        super().__init__()
        block = BasicBlock if depth == 18 else Bottleneck
        inputs = scale_channels(64, width)
        self.conv1, self.bn1 = conv(3, inputs, 7, 2, bias=False), nn.BatchNorm2d(inputs)
        for stage, (count, channels) in enumerate(zip(RESNET_BLOCKS[depth], (64, 128, 256, 512), strict=True), 1):
            inner, blocks = scale_channels(channels, width), []
            for index in range(count):
                blocks.append(block(inputs, inner, stride=2 if stage > 1 and index == 0 else 1))
                inputs = block.expansion * inner
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
        he_init(self)
        self.eval()

    def train(self, mode=True):
        """Stay in eval mode: the BatchNorm statistics are frozen."""
        return super().train(False)

    def forward(self, x):
        pyramid = {2: self.bn1(self.conv1(x)).relu_()}
        x = F.max_pool2d(pyramid[2], 3, stride=2, padding=1)
        for level, stage in enumerate((self.layer1, self.layer2, self.layer3, self.layer4), start=3):
            x = pyramid[level] = stage(x)
        return pyramid
