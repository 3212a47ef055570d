"""SynergyNet (Wang et al., "Synergistic Saliency and Depth Prediction", ACCV 2020) in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from .backbones import VGG, conv, resize, scale_channels

LEVELS = ("3", "4", "5")
LOSS_WEIGHTS = {"init_s": 0.35, "init_d": 0.2, "fin_s": 1.75, "fin_d": 1.0, "adv_s": 0.002, "adv_d": 0.001}  # Eq. 14


def per_level(make):
    return nn.ModuleDict({level: make() for level in LEVELS})


def tokens(x):
    """[B, C, H, W] -> [B, 1, HW, C], which costs no copy in channels-last."""
    return x.flatten(2).transpose(1, 2).contiguous().unsqueeze(1)


class Attention(nn.Module):
    """Residual non-local attention over `x`, queried by `guide` (Eq. 3 and 6)."""

    def __init__(self, guide_channels, channels, inner):
        super().__init__()
        self.query, self.key = conv(guide_channels, inner), conv(channels, inner)
        self.value, self.out = conv(channels, inner), conv(inner, channels)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, x, guide):
        size = x.shape[-2:]
        query = self.query(resize(guide, size))
        y = F.scaled_dot_product_attention(tokens(query), tokens(self.key(x)), tokens(self.value(x)))
        return x + self.out(y.squeeze(1).unflatten(1, size).permute(0, 3, 1, 2))


class FAM(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.branches = nn.ModuleList(conv(channels, channels, 3, bias=False) for _ in range(3))
        self.out = conv(channels, channels, 3)

    def forward(self, x):
        total = x
        for window, branch in zip((2, 4, 8), self.branches, strict=True):
            total = total + resize(branch(F.avg_pool2d(x, window, ceil_mode=True)), x.shape[-2:])
        return self.out(total.relu_())


def summed_logit(heads, features, size):
    a, b, c = (resize(heads[level](x), size) for level, x in zip(LEVELS, features, strict=True))
    return a + b + c


class Branch(nn.Module):
    """One task's own layers: VGG blocks 3 to 5, the decoder and the second stage."""

    def __init__(self, width):
        super().__init__()
        channels, inner = scale_channels(128, width), scale_channels(64, width)
        self.encoder = VGG(19, width, levels=(3, 4, 5))
        self.merge = nn.ModuleDict({str(n): conv(channels + self.encoder.channels[n], channels, 3) for n in (3, 4)})
        self.merge["5"] = conv(self.encoder.channels[5], channels)
        self.attention = per_level(lambda: Attention(channels, channels, inner))
        self.fam = per_level(lambda: FAM(channels))
        self.initial_heads = per_level(lambda: conv(channels, 1))
        self.refine = per_level(lambda: Attention(2, channels, inner))
        self.final_heads = per_level(lambda: conv(channels, 1))

    def first_stage(self, f2, size):
        f = self.encoder(f2)
        x = self.merge["5"](f[5]).relu_()
        u = [self.fam["5"](self.attention["5"](x, x))]
        for level in ("4", "3"):
            skip = f[int(level)]
            x = self.merge[level](torch.cat([resize(u[0], skip.shape[-2:]), skip], dim=1)).relu_()  # Eq. 2
            u = [self.fam[level](self.attention[level](x, u[-1])), *u]
        return u, summed_logit(self.initial_heads, u, size)

    def second_stage(self, u, guide):
        v = [self.refine[level](x, guide) for level, x in zip(LEVELS, u, strict=True)]
        return v, summed_logit(self.final_heads, v, guide.shape[-2:])


class SynergyNet(nn.Module):
    def __init__(self, width=1.0):
        super().__init__()
        self.shared = VGG(19, width, levels=(1, 2))
        self.saliency, self.depth = Branch(width), Branch(width)

    def first_stage(self, rgb):
        f2 = self.shared(rgb)[2]
        u_saliency, f = self.saliency.first_stage(f2, rgb.shape[-2:])
        u_depth, r = self.depth.first_stage(f2, rgb.shape[-2:])
        return u_saliency, u_depth, f, r, torch.cat([f, r], dim=1).sigmoid()

    def forward(self, rgb):
        """Initial (F, R) and final (P, Q) saliency and depth logits, and each task's [v3, v4, v5]."""
        u_saliency, u_depth, f, r, guide = self.first_stage(rgb)
        v_saliency, p = self.saliency.second_stage(u_saliency, guide)
        v_depth, q = self.depth.second_stage(u_depth, guide)
        return {"F": f, "R": r, "P": p, "Q": q, "saliency_features": v_saliency, "depth_features": v_depth}

    def predict(self, rgb):
        """The final saliency logit P."""
        u_saliency, *_, guide = self.first_stage(rgb)
        return self.saliency.second_stage(u_saliency, guide)[1]


class Discriminator(nn.Module):
    def __init__(self, width=1.0):
        super().__init__()
        channels, inner = scale_channels(128, width), scale_channels(32, width)
        widths = [4 * inner, *(scale_channels(c, width) for c in (64, 128, 256))]
        self.inputs = nn.ModuleList(conv(c, inner, 3) for c in (channels, channels, channels, 1))
        self.down = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 4, stride=2, padding=1) for i in range(3))
        self.classifier = conv(widths[-1], 1, 3)

    def forward(self, features, logit):
        """One domain logit a patch, from [v3, v4, v5] and the prediction's logit (the sigmoid is applied here)."""
        size = features[0].shape[-2:]
        parts = [layer(resize(x, size)) for layer, x in zip(self.inputs, [*features, logit.sigmoid()], strict=True)]
        x = F.leaky_relu(torch.cat(parts, dim=1), 0.2, inplace=True)
        for layer in self.down:
            x = F.leaky_relu(layer(x), 0.2, inplace=True)
        return self.classifier(x)


def depth_loss(logit, depths):
    """L1 averaged over each image's valid pixels, then over images. Holes are NaN."""
    valid = ~depths.isnan()
    error = (logit.to(depths.dtype).sigmoid() - depths.nan_to_num()).abs() * valid
    return (error.sum((1, 2, 3)) / valid.sum((1, 2, 3)).clamp(min=1)).mean()


def domain_loss(logit, label):
    return F.binary_cross_entropy_with_logits(logit, torch.full_like(logit, label))


def adversarial_losses(discriminator, features, logit, source, target):
    """The generator's term (Eq. 11, 12) and the discriminator's (Eq. 9, 10); `source` and `target` slice the batch."""
    fixed = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    fooled = functional_call(discriminator, fixed, ([x[target] for x in features], logit[target]))
    judged = discriminator([x.detach() for x in features], logit.detach())
    return domain_loss(fooled, 0), domain_loss(judged[source], 0) + domain_loss(judged[target], 1)


def losses(net, ds, dt, rgb_images, masks, rgbd_images, depths):
    """The generator's loss, the discriminators' loss and the unweighted terms.

    The first has gradients only for `net`, the second only for `ds` and `dt`.
    """
    out = net(torch.cat([rgb_images, rgbd_images]))
    rgb, rgbd = slice(None, len(rgb_images)), slice(len(rgb_images), None)
    terms = {
        "init_s": F.binary_cross_entropy_with_logits(out["F"][rgb], masks),
        "init_d": depth_loss(out["R"][rgbd], depths),
        "fin_s": F.binary_cross_entropy_with_logits(out["P"][rgb], masks),
        "fin_d": depth_loss(out["Q"][rgbd], depths),
    }
    terms["adv_s"], terms["ds"] = adversarial_losses(ds, out["saliency_features"], out["P"], source=rgb, target=rgbd)
    terms["adv_d"], terms["dt"] = adversarial_losses(dt, out["depth_features"], out["Q"], source=rgbd, target=rgb)
    return sum(weight * terms[name] for name, weight in LOSS_WEIGHTS.items()), terms["ds"] + terms["dt"], terms


def train_step(net, ds, dt, generator_optimizer, discriminator_optimizer, batch, loss_fn=losses):
    """Update the generator, then the discriminators on the same outputs, and return what `losses` does, detached.

    `batch` is (rgb_images, masks, rgbd_images, depths). `loss_fn` may be `losses` compiled or under autocast.
    """
    generator_optimizer.zero_grad()
    discriminator_optimizer.zero_grad()
    generator_loss, discriminator_loss, terms = loss_fn(net, ds, dt, *batch)
    # The two losses reach disjoint parameters, so one backward pass gives the gradients of both alternating updates.
    (generator_loss + discriminator_loss).backward()
    generator_optimizer.step()
    discriminator_optimizer.step()
    return generator_loss.detach(), discriminator_loss.detach(), {name: term.detach() for name, term in terms.items()}
