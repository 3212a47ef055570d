"""Times PyTorch for `networks`: NETWORK MODE BATCH VARIANT.

"plain" is eager float32. "tuned" adds channels-last, fused optimisers and, where the device gains by it, bfloat16.
"compiled" adds `torch.compile`, with frozen weights and CUDA graphs for inference. All use fused attention, and
inference runs none of the heads that it does not need. As in sod-jax, a call starts from the host's bytes, and
predictions go back there.
"""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import torch

from sod_jax.runtime.cpu import has_fast_bfloat16
from sod_jax.runtime.timing import time_calls
from tests.reference import pcanet, synergy

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {"pcanet": 224, "synergy": 256}


def make_call(network: str, mode: str, batch: int, variant: str, device: str) -> Callable[[], Any]:
    is_tuned = variant != "plain"
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    use_bfloat16 = is_tuned and (device == "cuda" or has_fast_bfloat16())
    dtype = torch.bfloat16 if use_bfloat16 and mode == "infer" else torch.float32
    options = {"freezing": mode == "infer", "triton.cudagraphs": (mode, device) == ("infer", "cuda")}
    compile_function = functools.partial(torch.compile, options=options, disable=variant != "compiled")

    def move_module(module: torch.nn.Module) -> Any:
        return module.to(device, dtype).to(memory_format=layout)

    def make_images(count: int, channels: int, size: int = SIZES.get(network, 0)) -> torch.Tensor:
        return torch.randint(256, (count, channels, size, size), dtype=torch.uint8).to(memory_format=layout)

    def move_batch(batch: list[torch.Tensor]) -> list[torch.Tensor]:
        return [images.to(device).to(dtype) / 255 for images in batch]

    autocast, fused = torch.autocast(device, torch.bfloat16, use_bfloat16), is_tuned or None
    if network not in SIZES:
        from benchmarks import timm_backbone

        net, inputs = (
            move_module(timm_backbone.create_backbone(network, is_tuned)),
            [make_images(batch, 3, timm_backbone.SIZE)],
        )
        if mode == "infer":
            predict = torch.inference_mode()(compile_function(net.forward))
            return lambda: predict(*move_batch(inputs))
        loss = autocast(compile_function(lambda x: sum(y.float().square().mean() for y in net(x))))
        optimizer = torch.optim.AdamW(net.parameters(), 1e-6, fused=fused)
        return lambda: (optimizer.zero_grad(), loss(*move_batch(inputs)).backward(), optimizer.step())

    net = move_module(pcanet.PCANet() if network == "pcanet" else synergy.SynergyNet())
    inputs = [make_images(batch, 3) for _ in range(2 if network == "pcanet" else 1)]
    if mode == "infer":
        predict = torch.no_grad()(compile_function(net.eval().predict))
        return lambda: predict(*move_batch(inputs)).to(inputs[0].device)

    if network == "synergy":
        ds, dt = move_module(synergy.Discriminator()), move_module(synergy.Discriminator())
        parameter_groups = (net.parameters(), [*ds.parameters(), *dt.parameters()])
        optimizers = [torch.optim.Adam(parameters, 1e-5, fused=fused) for parameters in parameter_groups]
        data = [make_images(batch // 2, channels) for channels in (3, 1, 3, 1)]
        losses = autocast(compile_function(synergy.losses))
        return lambda: synergy.train_step(net, ds, dt, *optimizers, move_batch(data), losses)

    optimizer, mask = torch.optim.AdamW(net.parameters(), 1e-6, fused=fused), make_images(batch, 1, 112)
    loss = autocast(compile_function(lambda rgb, hha, mask: pcanet.loss(net(rgb, hha), mask)[0]))

    def run_step() -> None:
        optimizer.zero_grad()
        loss(*move_batch([*inputs, mask])).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 20)
        optimizer.step()

    return run_step


def main(network: str, mode: str, batch: str, variant: str) -> None:
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # As XLA does.
    call = make_call(network, mode, int(batch), variant, DEVICE)
    timing = time_calls(lambda: (call(), getattr(torch, DEVICE).synchronize()))
    peak = torch.cuda.max_memory_allocated() / 2**20 if DEVICE == "cuda" else 0
    print(json.dumps(timing | {"device_megabytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
