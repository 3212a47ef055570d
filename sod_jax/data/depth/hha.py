"""HHA (Gupta et al., 2014): depth as disparity, height above the ground, and the normal's angle with gravity."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from sod_jax.data.depth.camera import get_default_intrinsics
from sod_jax.data.depth.maps import Depth, fill_holes, normalize_by_percentiles

GRAVITY_ROUNDS = np.radians([45] * 5 + [15] * 5).astype(np.float32)
PADDING = 160  # Sizes are rounded up to a multiple, which bounds the number of compilations.
MAX_OUTLIER_FRACTION = 0.005  # Of the measured pixels, at most this many can be outliers below the floor.
MAX_FLOOR_GAP_CENTIMETRES = 3

type Vectors = tuple[jax.Array, ...]  # Three [H, W] components.


def encode(depth: Depth, *, stretched: bool = False) -> np.ndarray:
    """Returns the uint8 [H, W, 3] HHA image of a depth map.

    Args:
        depth: The depth map.
        stretched: Scales disparity to the map's own range. Gupta's channel saturates nearer than 122 cm.

    Raises:
        SodError: If the default unit of the distances is implausible, or the intrinsics cannot be the map's.
    """
    depth.validate_for_image(depth.values.shape)
    centimetres = 100 * depth.to_metres()
    height, width = centimetres.shape
    intrinsics = np.float32(depth.intrinsics or get_default_intrinsics(height, width))
    valid, filled = ~np.isnan(centimetres), fill_holes(centimetres, 1000.0)
    padding = (0, -height % PADDING), (0, -width % PADDING)
    image = np.array(hha(np.pad(filled, padding)[None], np.pad(valid, padding)[None], intrinsics[None]))
    image = image[0, :height, :width]
    if stretched:
        image[..., 0] = np.rint(255 * normalize_by_percentiles(1 / filled))
    return image


@jax.jit
@jax.vmap
def hha(centimetres: jax.Array, valid: jax.Array, intrinsics: jax.Array) -> jax.Array:
    """Returns a batch of uint8 HHA images [B, H, W, 3].

    Args:
        centimetres: [B, H, W] distances with their holes filled, and 0 in any padding.
        valid: [B, H, W], true where the distance was measured.
        intrinsics: [B, 4]: fx, fy, cx, cy, with pixels counted from 1.
    """
    fx, fy, cx, cy = intrinsics
    rows, columns = jnp.indices(centimetres.shape, jnp.float32)
    ray = ((columns + 1 - cx) / fx, (rows + 1 - cy) / fy, jnp.ones_like(rows))
    disparity = jnp.where(valid, 1 / centimetres, 0)

    coarse_normals = _estimate_normals(disparity, ray, fx, fy, radius=10)
    gravity = _estimate_gravity(tuple(jnp.where(centimetres > 0, component, 0) for component in coarse_normals))
    height = -centimetres * _dot(ray, gravity)
    lowest = _find_lowest_height(height, valid)
    height -= jnp.where(lowest > -90, -130, lowest)

    normals = _estimate_normals(disparity, ray, fx, fy, radius=3)
    cosine = jnp.where(_dot(normals, normals) > 0, jnp.clip(_dot(normals, gravity), -1, 1), -1)
    channels = (31000 / jnp.maximum(centimetres, 100), height, jnp.degrees(jnp.arccos(cosine)) + 38)
    return jnp.stack([jnp.clip(jnp.floor(x + 0.5), 0, 255).astype(jnp.uint8) for x in channels], axis=-1)


def _find_lowest_height(height: jax.Array, valid: jax.Array) -> jax.Array:
    """Returns the minimum height, without the few measured points that a gap separates from all others.

    Gupta takes the plain minimum, so one outlier moves the whole channel. Without outliers, both are equal.
    """
    candidate_count = int(MAX_OUTLIER_FRACTION * height.size) + 2
    lowest = -jax.lax.top_k(jnp.where(valid, -height, -jnp.inf).ravel(), candidate_count)[0]
    index = jnp.arange(1, candidate_count)
    follows_gap = (jnp.diff(lowest) > MAX_FLOOR_GAP_CENTIMETRES) & (index <= MAX_OUTLIER_FRACTION * valid.sum())
    return jnp.where(valid.any(), lowest[jnp.max(index * follows_gap)], height.min())


def _dot(a: Vectors, b: Vectors | jax.Array) -> jax.Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _compute_moments(x: jax.Array, axis: int, radius: int, orders: int) -> Sequence[jax.Array]:
    """Returns, for k below `orders`, the sum of offset^k x over each zero-padded window along `axis`."""
    padding = [(radius, radius) if i == axis else (0, 0) for i in range(2)]
    # The barriers keep XLA from fusing the two passes of a separable sum, which would undo the separation.
    padded = jax.lax.optimization_barrier(jnp.pad(x, padding))
    shifts = [jax.lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(2 * radius + 1)]
    sums = [sum((i - radius) ** k * shift for i, shift in enumerate(shifts)) for k in range(orders)]
    return jax.lax.optimization_barrier(sums)


def _estimate_normals(disparity: jax.Array, ray: Vectors, fx: jax.Array, fy: jax.Array, radius: int) -> Vectors:
    """Returns unit normals from the least-squares fit of 1 / Z = a X / Z + b Y / Z + c in each window, or 0.

    Pixel offsets x, y from the window's centre keep the system well conditioned in float32.
    """
    count = _compute_moments((disparity > 0).astype(jnp.float32), 1, radius, 3)
    (n, y, yy), (x, xy), (xx,) = (_compute_moments(count[k], 0, radius, 3 - k) for k in range(3))
    weighted = _compute_moments(disparity, 1, radius, 2)
    (w, yw), (xw,) = (_compute_moments(weighted[k], 0, radius, 2 - k) for k in range(2))

    xx, xy, yy, xw, yw = n * xx - x * x, n * xy - x * y, n * yy - y * y, n * xw - x * w, n * yw - y * w
    determinant = xx * yy - xy * xy
    per_x, per_y = (yy * xw - xy * yw) / determinant, (xx * yw - xy * xw) / determinant
    centre = (w - per_x * x - per_y * y) / n
    a, b = per_x * fx, per_y * fy
    plane = (a, b, centre - a * ray[0] - b * ray[1])
    scale = jnp.sign(centre) * jax.lax.rsqrt(_dot(plane, plane))
    return tuple(jnp.where(determinant > 1e-5 * xx * yy, component * scale, 0) for component in plane)


def _estimate_gravity(normals: Vectors) -> jax.Array:
    """Returns the unit vector that is most nearly parallel to floor normals and orthogonal to wall normals."""
    flat = jnp.stack([component.ravel() for component in normals])

    def refine(gravity: jax.Array, threshold: jax.Array) -> tuple[jax.Array, None]:
        alignment = jnp.abs(_dot(tuple(flat), gravity))
        sign = (alignment < jnp.sin(threshold)).astype(jnp.float32) - (alignment > jnp.cos(threshold))
        scatter = jnp.einsum("in,jn->ij", flat * sign, flat, precision=jax.lax.Precision.HIGHEST)
        # A single wall leaves the direction undetermined; this regulariser then keeps the previous estimate.
        scatter -= 1e-4 * (1 + jnp.abs(scatter).max()) * jnp.outer(gravity, gravity)
        eigenvector = jnp.linalg.eigh(scatter)[1][:, 0]
        return jnp.where(jnp.sum(eigenvector * gravity) < 0, -eigenvector, eigenvector), None

    return jax.lax.scan(refine, jnp.array([0.0, 1.0, 0.0], jnp.float32), jnp.asarray(GRAVITY_ROUNDS))[0]
