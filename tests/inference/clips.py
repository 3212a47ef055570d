"""Writing and reading test videos, and the standards' colour formulas in the encoding direction."""

import av
import numpy as np

FRAME_RATE = 25
BT709, BT2020_PRIMARIES, DISPLAY_P3_PRIMARIES, BT2020_MATRIX, PQ, HLG = 1, 9, 12, 9, 16, 18  # H.273 code points.
LUMA_WEIGHTS = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722), "bt2020": (0.2627, 0.678, 0.0593)}
CHROMATICITIES = {
    BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    BT2020_PRIMARIES: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    DISPLAY_P3_PRIMARIES: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),
}


def write_clip(path, frames, codec="libx264", *, start=0, audio=None, container_options=None, **attributes):
    """Writes RGB arrays or PyAV frames from `start` seconds. `audio` is (codec, rate, start, mono samples)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [av.VideoFrame.from_ndarray(x, "rgb24") if isinstance(x, np.ndarray) else x for x in frames]
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream(codec, FRAME_RATE)
        for name, value in ({"width": frames[0].width, "height": frames[0].height} | attributes).items():
            setattr(stream.codec_context, name, value)
        packets = []
        if audio:
            audio_codec, rate, audio_start, samples = audio
            audio_stream = container.add_stream(audio_codec, rate, layout="mono")
            audio_stream.codec_context.bit_rate = 64_000
            sound = av.AudioFrame.from_ndarray(np.float32(samples)[None], "fltp", "mono")
            sound.sample_rate, sound.pts = rate, round(audio_start * rate)
            packets += audio_stream.encode(sound) + audio_stream.encode()
        for index, frame in enumerate(frames):
            frame.pts = round(start * FRAME_RATE) + index
            packets += stream.encode(frame)
        container.mux(sorted(packets + stream.encode(), key=lambda packet: packet.dts * packet.time_base))
    return path


def decode_frames(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def decode_srgb(levels):
    signal = np.asarray(levels) / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def convert_from_bt709(linear, primaries):
    """Converts linear RGB through XYZ, with matrices that are derived from the chromaticities and D65."""

    def compute_xyz_matrix(code):
        xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*CHROMATICITIES[code], (0.3127, 0.329))]).T
        return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])

    return linear @ np.linalg.solve(compute_xyz_matrix(primaries), compute_xyz_matrix(BT709)).T


def make_yuv_frame(signal, matrix, bit_depth=8):
    """Returns an untagged limited-range 4:2:0 frame of non-linear RGB in 0..1."""
    red_weight, _, blue_weight = LUMA_WEIGHTS[matrix]
    luma = signal @ LUMA_WEIGHTS[matrix]
    chroma = (signal[..., 2] - luma) / (2 - 2 * blue_weight), (signal[..., 0] - luma) / (2 - 2 * red_weight)
    height, width = luma.shape
    planes = [16 + 219 * luma, *(128 + 224 * x.reshape(height // 2, 2, -1, 2).mean((1, 3)) for x in chroma)]
    frame = av.VideoFrame(width, height, "yuv420p" if bit_depth == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        codes = np.frombuffer(plane, np.uint8 if bit_depth == 8 else np.uint16).reshape(len(values), -1)
        codes[:, : values.shape[1]] = np.rint(values * 2 ** (bit_depth - 8))
    return frame


def write_hdr_clip(path, linear, transfer, frame_count=1):
    """Writes linear BT.709 light, in which 1 is 203 cd/m2, by the inverse EOTFs of ITU-R BT.2100."""
    nits = 203 * convert_from_bt709(linear, BT2020_PRIMARIES)
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        luminance = np.maximum(nits @ LUMA_WEIGHTS["bt2020"], 1e-9)[..., None]
        scene = nits / 1000 * (luminance / 1000) ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    frames = [make_yuv_frame(np.minimum(signal, 1), "bt2020", 10) for _ in range(frame_count)]
    tags = {"color_primaries": BT2020_PRIMARIES, "color_trc": transfer, "colorspace": BT2020_MATRIX}
    return write_clip(path, frames, pix_fmt="yuv420p10le", options={"crf": "8"}, **tags)
