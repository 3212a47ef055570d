"""Batches: their content, and that it depends on neither the decode cache nor the workers."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import psutil
import pytest

from sod_jax import SodError
from sod_jax.data.augmentation import CropBox
from sod_jax.data.depth import hha
from sod_jax.data.pipeline import prefetch
from sod_jax.data.pipeline.decode_cache import DecodeCache, get_max_cache_bytes
from sod_jax.data.pipeline.examples import ExampleSource
from sod_jax.data.pipeline.shared_memory import BufferPool, PooledValue
from sod_jax.data.pipeline.streams import Stream, make_batch_iterator
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data.resampling import crop_and_resize
from sod_jax.data.synthetic import make_scene, write_scenes
from sod_jax.data_builders import open_dataset
from sod_jax.data_builders.schema import StoredRecord
from sod_jax.runtime import host_memory
from tests.helpers import sample_normal, save_image

ALL_FIELDS = ("image", "mask", "depth", "depth_target")


@pytest.fixture(scope="module")
def silhouettes(tmp_path_factory):
    """Seven examples whose image and depth both show the mask. The blue channel holds the example's index."""
    root = tmp_path_factory.mktemp("silhouettes")
    for index in range(7):
        mask = make_scene(index, *((96, 128) if index else (150, 200)))[2]  # The first is downscaled before its crop.
        save_image(root / f"RGB/{index}.png", np.dstack([mask, mask, np.full_like(mask, index)]))
        save_image(root / f"depth/{index}.png", np.where(mask, 1000, 3000).astype(np.uint16))
        save_image(root / f"GT/{index}.png", mask)
    return ExampleSource(
        [open_dataset(str(root), {"mask", "depth"})], ALL_FIELDS, Preprocessing.create(48, depth="plain")
    )


def make_augmented_stream(examples):
    options = {"darken": 0.3, "depth_swap": 0.3, "depth_holes": 0.3, "rotation": 10, "color_jitter": 0.2}
    return Stream(examples, 4, seed=3, options=options | {"sizes": (32, 48, 64)})


@pytest.mark.parametrize("options", [{}, {"rotation": 30}, {"sizes": (64,)}], ids=str)
def test_augmentation_is_the_same_for_image_depth_and_mask(silhouettes, options):
    batch = Stream(silhouettes, 28, seed=0, options={"crop": 0.2, **options}).make_batch(0)
    mask = batch["mask"][..., 0] / 255
    np.testing.assert_allclose(batch["image"][..., 0] / 255, mask, atol=0.01)
    assert np.abs(batch["depth"][..., 0] / 255 - mask).mean(axis=(1, 2)).max() < 0.015
    assert np.abs(batch["depth_target"][..., 0] - mask).mean(axis=(1, 2)).max() < 0.015
    assert len({example.tobytes() for example in mask}) == 28


@pytest.mark.parametrize(
    ("crop_box", "select"),
    [
        (CropBox(0.25, 0.5, 0.75, 1), lambda image: image[16:, 8:24]),
        (CropBox(0.75, 0, 0.25, 0.5), lambda image: image[:16, 23:7:-1]),
        (CropBox(0.25, 0.5, 0.75, 1, angle=90), lambda image: np.rot90(image[16:, 8:24])),
    ],
)
def test_a_crop_box_crops_mirrors_and_rotates(crop_box, select):
    image = sample_normal(0, 32, 32)
    np.testing.assert_allclose(crop_and_resize(image, 16, crop_box), select(image), atol=1e-5)


def test_half_of_the_crop_boxes_mirror():
    crop_boxes = [CropBox.sample(np.random.default_rng(seed), 0.1, True) for seed in range(200)]
    assert 70 < sum(box.left > box.right for box in crop_boxes) < 130


def test_rotation_covers_its_range_and_keeps_the_crops(silhouettes, monkeypatch):
    crop_boxes, load = [], silhouettes.load
    monkeypatch.setattr(silhouettes, "load", lambda index, box, size: crop_boxes.append(box) or load(index, box))
    for rotation in (0, 20):
        Stream(silhouettes, 100, seed=0, options={"rotation": rotation}).make_batch(0)
    plain, rotated = np.reshape(crop_boxes, (2, 100, 5))
    np.testing.assert_array_equal(rotated[:, :4], plain[:, :4])
    assert -20 <= rotated[:, 4].min() < -15
    assert 15 < rotated[:, 4].max() <= 20


def test_colour_jitter_changes_only_the_image(silhouettes):
    plain, jittered = (
        Stream(silhouettes, 4, seed=0, options={"color_jitter": strength}).make_batch(0) for strength in (0, 0.5)
    )
    assert [field for field in plain if not np.array_equal(plain[field], jittered[field])] == ["image"]


def test_each_steps_size_is_the_same_for_all_streams_and_hosts(silhouettes):
    def get_sizes(seed, host_index, size_seed):
        stream = Stream(silhouettes, 2, seed, options={"sizes": (32, 40, 64)}, size_seed=size_seed)
        return [{array.shape[1:3] for array in stream.make_batch(step, host_index, 2).values()} for step in range(20)]

    expected = get_sizes(seed=0, host_index=0, size_seed=5)
    assert {size for [size] in expected} == {(32, 32), (40, 40), (64, 64)}
    assert get_sizes(seed=1, host_index=1, size_seed=5) == expected
    assert get_sizes(seed=0, host_index=0, size_seed=6) != expected


def test_each_stream_is_shuffled_again_for_each_epoch(silhouettes):
    streams = {"a": Stream(silhouettes, 2, seed=0), "b": Stream(silhouettes, 3, seed=1)}
    batches = list(make_batch_iterator(streams, range(7)))
    for name, stream in streams.items():
        epochs = np.concatenate([batch[name]["image"][:, 0, 0, 2] for batch in batches]).reshape(-1, 7)
        assert (np.sort(epochs) == np.arange(7)).all()
        assert len({tuple(epoch) for epoch in epochs}) == stream.batch_size


def test_a_batch_depends_only_on_seed_and_step(silhouettes):
    streams = {"a": make_augmented_stream(silhouettes)}
    expected = list(make_batch_iterator(streams, range(6), worker_count=2))[5]["a"]
    shards = [next(make_batch_iterator(streams, range(5, 6), host_index=host, host_count=2))["a"] for host in range(2)]
    np.testing.assert_equal({field: np.concatenate([shard[field] for shard in shards]) for field in expected}, expected)


def test_the_decode_cache_decodes_once_and_changes_no_batch(silhouettes, monkeypatch):
    calls, decode_image = [], StoredRecord._decode_image
    monkeypatch.setattr(StoredRecord, "_decode_image", lambda record: calls.append(1) or decode_image(record))
    batches, call_counts = [], []
    for megabytes in ("0", "10"):
        monkeypatch.setenv("SOD_JAX_DECODE_CACHE_MB", megabytes)
        stream = make_augmented_stream(ExampleSource(silhouettes.datasets, ALL_FIELDS, silhouettes.preprocessing))
        calls.clear()
        batches.append([stream.make_batch(step) for step in range(7)])
        call_counts.append(len(calls))
    assert call_counts == [28, 7]
    np.testing.assert_equal(batches[1], batches[0])


def test_the_decode_cache_is_bounded():
    cache = DecodeCache(key_count=10, max_bytes=3500)
    for key in range(10):
        cache.get_or_decode(key, lambda: np.ones((20, 50), np.uint8))
    assert cache.size_bytes <= 3500
    is_cached = [cache.get_or_decode(key, lambda: np.zeros((20, 50), np.uint8)).all() for key in range(10)]
    assert is_cached == [True] * 3 + [False] * 7


def test_an_invalid_decode_cache_size_is_rejected(silhouettes, monkeypatch):
    monkeypatch.setenv("SOD_JAX_DECODE_CACHE_MB", "2 GB")
    with pytest.raises(SodError, match="SOD_JAX_DECODE_CACHE_MB must be"):
        ExampleSource(silhouettes.datasets, ["image"], silhouettes.preprocessing)


def test_a_slot_is_reused_only_when_no_view_of_it_is_left():
    pool = BufferPool(slot_count=1, value_bytes=800)
    view = pool.get(pool.put({"a": np.arange(100)}, 0, 1))["a"][90:]
    assert not isinstance(pool.put({"a": np.zeros(100)}, 0, 1), PooledValue)
    np.testing.assert_array_equal(view, range(90, 100))
    del view
    assert isinstance(pool.put({"a": np.zeros(100)}, 0, 1), PooledValue)


def test_threads_start_no_process(silhouettes):
    earlier_children = set(multiprocessing.active_children())
    iterator = make_batch_iterator({"a": Stream(silhouettes, 2, seed=0)}, range(5), worker_count=2)
    assert set(multiprocessing.active_children()) <= earlier_children
    assert len(list(iterator)) == 5


@pytest.mark.multiprocess
def test_processes_make_the_same_batches(silhouettes):
    stream, earlier_children = make_augmented_stream(silhouettes), set(multiprocessing.active_children())
    iterator = make_batch_iterator({"a": stream}, range(3, 1000), worker_count=2, use_processes=True)
    with contextlib.closing(iterator):
        batches = [next(iterator)["a"] for _ in range(33)]  # More than the pool has slots.
        workers = [psutil.Process(child.pid) for child in set(multiprocessing.active_children()) - earlier_children]
    assert len(workers) == 2
    assert not any(worker.is_running() for worker in workers)
    np.testing.assert_equal(batches, [stream.make_batch(step) for step in range(3, 36)])


@pytest.mark.multiprocess
def test_a_killed_worker_is_a_clear_error(silhouettes):
    streams, earlier_children = {"a": Stream(silhouettes, 2, seed=0)}, set(multiprocessing.active_children())
    with contextlib.closing(make_batch_iterator(streams, range(10**6), worker_count=1, use_processes=True)) as iterator:
        next(iterator)
        [worker] = set(multiprocessing.active_children()) - earlier_children
        worker.kill()
        with pytest.raises(SodError, match="worker process of the input pipeline was killed"):
            list(iterator)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000000000"}, 10**9),
        ("0::/slurm/job/task", {"slurm/job/memory.max": "1000000000", "slurm/job/task/memory.max": "max"}, 10**9),
        ("5:cpu:/a\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000000000"}, 10**9),
        ("0::/", {"memory.max": "max"}, 64 * 10**9),
    ],
)
def test_workers_and_the_cache_fit_the_control_groups_memory(groups, files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"groups": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_memory, "CGROUP_LIST_PATH", tmp_path / "groups")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=64 * 10**9))
    monkeypatch.setattr(prefetch, "PROCESS_MEMORY_BYTES", 10**8 - prefetch.BATCHES_PER_WORKER)
    monkeypatch.setattr(prefetch.BatchIterator, "_start_processes", start_processes := mock.Mock())
    prefetch.BatchIterator(str, range(1000), worker_count=1000, batch_bytes=1, use_processes=True)
    assert start_processes.call_args.args[2] == expected // 4 // 10**8
    assert get_max_cache_bytes() == expected // 4


UNGUARDED_SCRIPT = """
import multiprocessing, signal, sys
signal.alarm(120)  # The timeout of the test's reads.
from sod_jax.data.pipeline.examples import ExampleSource
from sod_jax.data.pipeline.streams import Stream
from sod_jax.data.pipeline.streams import make_batch_iterator
from sod_jax.data.preprocess import Preprocessing
from sod_jax.data_builders import open_dataset

examples = ExampleSource([open_dataset(sys.argv[1], ())], ["image"], Preprocessing(32))
iterator = make_batch_iterator({"a": Stream(examples, 2, 0)}, range(10**6), worker_count=1, use_processes=True)
next(iterator)
[worker] = multiprocessing.active_children()
print(worker.pid, flush=True)
input()
print(len([next(iterator) for _ in range(20)]), flush=True)
input()
"""


@pytest.mark.multiprocess
def test_a_worker_of_an_unguarded_script_survives_stop_signals_and_exits_with_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", write_scenes(tmp_path / "set", range(2))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        try:
            worker = psutil.Process(int(parent.stdout.readline()))
            os.kill(worker.pid, signal.SIGINT)
            os.kill(worker.pid, signal.SIGTERM)
            print(file=parent.stdin, flush=True)
            assert parent.stdout.readline() == "20\n"
        finally:
            parent.kill()
        parent.communicate(timeout=60)  # The worker holds the pipe open until it exits.


def test_hha_is_computed_once_for_a_dataset(tmp_path, monkeypatch):
    calls, encode = [], hha.encode
    monkeypatch.setattr(hha, "encode", lambda depth, **options: calls.append(depth.name) or encode(depth, **options))
    directory = str(write_scenes(tmp_path, range(3)))
    for _ in range(2):
        examples = ExampleSource(
            [open_dataset(directory, {"depth"})], ("image", "depth"), Preprocessing.create(32, depth="hha")
        )
        Stream(examples, 9, seed=0).make_batch(0)
    assert len(calls) == 3
