"""Directory layouts, pairing and split lists. Only names matter here, so the files are empty."""

import pytest

from sod_jax import SodError
from sod_jax.data.discovery import splits
from sod_jax.data.discovery.examples import find_examples
from sod_jax.data.discovery.pairing import exclude_sidecar_files, match_by_stem
from sod_jax.data.discovery.spec import DataSpec
from sod_jax.data.discovery.split_lists import split_by_lists
from sod_jax.io.files import File

STEMS = ["10", "9", "a b.v2", "café", "图片"]
IGNORED_FILES = [".DS_Store", "Thumbs.db", "README.txt", "._9.jpg", "__MACOSX/9.jpg"]


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return str(root)


def find_paths(root):
    return [{role: "/".join(file.parts) for role, file in example.files.items()} for example in find_examples(root, {})]


def match_stems(stems, file_stems):
    matched = match_by_stem(stems, {stem: File.from_path(f"{stem}.png") for stem in file_stems})
    return {stem: file.stem for stem, file in matched.items()}


@pytest.mark.parametrize(
    "patterns",
    [
        ("RGB/{}.jpg", "depth/{}.png", "GT/{}.png"),
        ("rgb/{}.JPG", "Depth/{}_Depth.bmp", "gt/{}_GT.png"),
        ("set/train_images/{}.jpg", "set/train_depth/{}.png", "set/train_masks/{}.png"),
        ("LR/{}.jpg", "depth/{}.jpg", "GT/{}.png"),
        ("RGB/{}.jpg", "smoothedDepth/{}_Depth.mat", "groundtruth/{}.jpg"),
        ("all_focus_images/{}.jpg", "depth_map/{}.bmp", "ground_truth/{}.png"),
        ("{}.jpg", "{}_Depth.png", "{}_GT.png"),
        ("RGB/{}.heic", "depth/kinect_{}.png", "GT/{}_label_v2.png"),
        ("images/{}.jpg", None, "ground_truth_mask/{}.png"),
        ("DUTS-TR-Image/{}.jpg", None, "DUTS-TR-Mask/{}.png"),
    ],
)
def test_layouts_pair_by_stem(tmp_path, patterns):
    roles = {role: pattern for role, pattern in zip(("image", "depth", "mask"), patterns, strict=True) if pattern}
    root = create_files(tmp_path, *(pattern.format(stem) for pattern in roles.values() for stem in STEMS))
    create_files((tmp_path / patterns[0]).parent, *IGNORED_FILES)
    assert find_paths(root) == [{role: pattern.format(stem) for role, pattern in roles.items()} for stem in STEMS]


@pytest.mark.parametrize("numbers", [["0000"], ["0000", "0001", "0010"]])
@pytest.mark.parametrize(
    "patterns",
    [
        ("color/color_{}.jpg", "depth/depth_{}.png"),
        ("color_{}.jpg", "depth_{}.png"),
        ("rgb{}.jpg", "depth{}.png"),
        ("frame-{}.color.jpg", "frame-{}.depth.png"),
        ("RGB/left_{}.jpg", "disparity/disp_{}.png"),
    ],
)
def test_numbered_frames_pair(tmp_path, patterns, numbers):
    root = create_files(tmp_path, *(pattern.format(number) for pattern in patterns for number in numbers))
    assert find_paths(root) == [{"image": patterns[0].format(n), "depth": patterns[1].format(n)} for n in numbers]


@pytest.mark.parametrize("pattern", ["{}_sal_fuse", "pred_{}", "U2Net-{}_320"])
@pytest.mark.parametrize("file_count", [1, 2, 3])
def test_a_common_prefix_and_suffix_are_ignored(pattern, file_count):
    stems = ["test_001", "test_002", "test_011"]
    expected = {stem: pattern.format(stem) for stem in stems[:file_count]}
    assert match_stems(stems, expected.values()) == expected


@pytest.mark.parametrize(
    ("stems", "file_stems"),
    [(["train_1", "train_2"], ["test_1", "test_2"]), (["1", "2"], ["11", "12"]), (["a", "b"], ["a_x", "b_y"])],
)
def test_different_stems_do_not_pair(stems, file_stems):
    assert match_stems(stems, file_stems) == {}


def test_only_files_beside_their_image_are_sidecars():
    names = ["a.jpg", "a_GT.png", "color_1.jpg", "depth_1.png", "b_mask.jpg", "shop.jpg", "mask_shop.jpg"]
    actual = [file.path for file in exclude_sidecar_files(map(File.from_path, names))]
    assert actual == ["a.jpg", "color_1.jpg", "b_mask.jpg", "shop.jpg", "mask_shop.jpg"]


def test_linked_directories_count_once_under_the_name_of_their_role(tmp_path):
    root = create_files(tmp_path, "photos/a.jpg", "GT/a.png")
    for link, target in {"RGB": "photos", "masks": "GT", "photos/loop": "..", "again": "."}.items():
        (tmp_path / link).symlink_to(target)
    assert find_paths(root) == [{"image": "RGB/a.jpg", "mask": "GT/a.png"}]


def test_unrecognised_directories_are_listed_and_can_be_named(tmp_path):
    root = create_files(tmp_path, "photos/a.jpg", "labels/a.png")
    with pytest.raises(SodError, match="labels, photos"):
        find_examples(root, {})
    [example] = find_examples(root, DataSpec.parse(f"{root}::images=photos::masks=labels").directories)
    assert example.files["mask"].parts == ("labels", "a.png")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["RGB/a.jpg", "RGB/a.png", "GT/a.png"], "same stem"),
        (["RGB/a.jpg", "RGB/b.jpg", "GT/a.png"], "No mask file has the stem of .*b.jpg"),
        (["RGB/a.jpg", "RGB/b.jxl", "GT/a.png"], "No mask file has the stem of .*b.jxl"),
        (["RGB/a.jpg", "GT/a.png", "GT/c.png"], "No image matches .*c.png"),
        (["RGB/a.jpg", "depth_a/a.png", "depth_b/a.png"], "could each hold the depth"),
    ],
)
def test_unpaired_files_are_rejected(tmp_path, paths, message):
    with pytest.raises(SodError, match=message):
        find_examples(create_files(tmp_path, *paths), {})


def test_a_directory_beside_the_training_directory_is_a_split_of_its_own(tmp_path):
    examples = find_examples(create_files(tmp_path, "train/RGB/a.jpg", "Hold-Out/RGB/b.jpg"), {})
    actual = splits.split_by_directory(examples, "train")
    assert {split: example.name for split, [example] in actual.items()} == {"train": "a", "hold_out": "b"}


def read_list(tmp_path, image_paths, content):
    examples = find_examples(create_files(tmp_path, *image_paths), {})
    (tmp_path / "list.txt").write_bytes(content)
    return [example.name for example in split_by_lists(examples, {"val": tmp_path / "list.txt"})["val"]]


@pytest.mark.parametrize(
    "text",
    [
        "a b.v2\n图片\n",
        "\ufeff图片.jpg\r\n\r\n  a b.v2.jpg \r\n",
        "/data/RGB/a b.v2.png\nC:\\data\\图片.JPG",
        "a b.v2\nRGB/图片.jpg GT/9.png\n",
        "a b.v2\n,,\n图片.jpg;图片.jpg\n;\n",
        '"a b.v2"\n图片.jpg,图片.png\n图片',
    ],
)
def test_split_lists_equal_a_clean_list(tmp_path, text):
    assert read_list(tmp_path, [f"RGB/{stem}.jpg" for stem in STEMS], text.encode()) == ["a b.v2", "图片"]


@pytest.mark.parametrize("content", [b"9.jpg,10.jpg", b"RGB/9.jpg RGB/10.jpg"])
def test_several_images_in_one_line_are_rejected(tmp_path, content):
    with pytest.raises(SodError, match="several images in the line"):
        read_list(tmp_path, ["RGB/9.jpg", "RGB/10.jpg"], content)


def test_directories_in_a_list_select_among_equal_stems(tmp_path):
    assert read_list(tmp_path, ["NJUD/RGB/1.jpg", "NLPR/RGB/1.jpg"], b"/data/NLPR/RGB/1.jpg") == ["NLPR/1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"9\n11", "lacks: 11"), (b"\n", "no images"), ("9".encode("utf-16"), "UTF-8"), (b"1", "several images have: 1")],
)
def test_invalid_split_lists_are_rejected(tmp_path, content, message):
    with pytest.raises(SodError, match=message):
        read_list(tmp_path, ["a/RGB/9.jpg", "a/RGB/1.jpg", "b/RGB/1.jpg"], content)


@pytest.mark.parametrize(
    ("split", "training_split", "expected"),
    [
        ("test", "train", True),
        ("stereo", "train_small", True),
        ("test", "trainval", True),
        ("drawn_val", "drawn_train", True),
        ("val", "trainval", False),
        ("train_small", "train", False),
        ("drawn_test", "train", False),
        ("val", "test", False),
    ],
)
def test_which_splits_are_held_out(split, training_split, expected):
    assert splits.is_held_out_from(split, training_split) == expected


def test_data_arguments_are_parsed():
    spec = DataSpec.parse("nlpr:train[10:-5]::kind=near-dark")
    assert (spec.location, spec.split, spec.rows, spec.depth.kind) == ("nlpr", "train", slice(10, -5), "near-dark")
    assert DataSpec.parse("gs://bucket/set").location == "gs://bucket/set"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("set::mask=labels", "Did you mean 'masks'"),
        ("set::masks", "key=value"),
        ("a:b[-:]", "NAME:split"),
        (3, "not as 3"),
    ],
)
def test_invalid_data_arguments_are_rejected(data, message):
    with pytest.raises(SodError, match=message):
        DataSpec.parse(data)
