"""The PyTorch networks on random non-zero weights, in float64, with NHWC NumPy arrays in and out."""

import torch
from torch.utils._pytree import tree_map

from . import backbones, pcanet, synergy


def randomize_weights(network):
    for name, value in network.state_dict().items():
        if name.endswith(("running_var", "mixture.weight")) or ".mix." in name:
            value.uniform_(0.3, 0.8)
        elif value.ndim == 4:
            value.normal_(0, (1.5 / value[0].numel()) ** 0.5)
        elif value.is_floating_point():
            value.normal_(0.5 if name.endswith("weight") else 0, 0.1)
    return network.double()


def to_nchw(array):
    return torch.from_numpy(array).double().permute(0, 3, 1, 2)


def to_nhwc(tree):
    return tree_map(lambda x: (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).detach().numpy(), tree)


def get_weights(network):
    return {name: value.float().numpy() for name, value in network.state_dict().items()}


def get_gradients(network):
    return {name: value.grad.numpy() for name, value in network.named_parameters()}


def backbone(name, width, image):
    torch.manual_seed(0)
    network = randomize_weights((backbones.VGG if "vgg" in name else backbones.ResNet)(int(name[-2:]), width))
    return get_weights(network), to_nhwc(network(to_nchw(image)))


def pcanet_step(fields, rgb, hha, mask):
    torch.manual_seed(0)
    network = randomize_weights(pcanet.PCANet(**fields))
    outputs = network(to_nchw(rgb), to_nchw(hha))
    loss, terms = pcanet.loss(outputs, torch.nn.functional.avg_pool2d(to_nchw(mask), 2))
    loss.backward()
    return get_weights(network), to_nhwc(outputs), to_nhwc({"loss": loss, **terms}), get_gradients(network)


def synergy_step(width, *batch):
    torch.manual_seed(0)
    classes = {"net": synergy.SynergyNet, "ds": synergy.Discriminator, "dt": synergy.Discriminator}
    networks = {name: randomize_weights(network_class(width)) for name, network_class in classes.items()}
    batch = [to_nchw(array) for array in batch]
    generator, discriminators, terms = synergy.losses(*networks.values(), *batch)
    generator.backward(inputs=list(networks["net"].parameters()), retain_graph=True)
    discriminators.backward(inputs=[*networks["ds"].parameters(), *networks["dt"].parameters()])
    out = networks["net"](batch[0])
    out["ds"] = networks["ds"](out["saliency_features"], out["P"])
    out["dt"] = networks["dt"](out["depth_features"], out["Q"])
    return (
        {name: get_weights(network) for name, network in networks.items()},
        to_nhwc(out),
        to_nhwc({"network": generator, "discriminators": discriminators, **terms}),
        {name: get_gradients(network) for name, network in networks.items()},
    )


def functional(name, array, options):
    return to_nhwc(getattr(torch.nn.functional, name)(to_nchw(array), **options))
