import concurrent.futures
import zipfile

import pytest

from sod_jax import SodError
from sod_jax.io import output_checks
from sod_jax.io.files import File, list_files
from sod_jax.io.output_checks import OutputWriter


def write_output(path, content, input_files=(), **options):
    with OutputWriter([path], input_files, **options) as writer:
        writer.write(path, content)


def test_own_outputs_are_replaced_after_a_move(tmp_path):
    write_output(tmp_path / "old/nested/table.tex", b"first")
    (tmp_path / "old").rename(tmp_path / "new")
    write_output(tmp_path / "new/nested/table.tex", b"second")
    assert (tmp_path / "new/nested/table.tex").read_bytes() == b"second"


@pytest.mark.parametrize("origin", ["user", "edited", "renamed", "symlink"])
def test_foreign_files_are_replaced_only_with_overwrite(origin, tmp_path):
    path = tmp_path / "a.png"
    write_output(tmp_path / "b.png", b"kept")
    if origin == "edited":
        write_output(path, b"own!")
    if origin == "renamed":
        (tmp_path / "b.png").rename(path)
    elif origin == "symlink":
        path.symlink_to(tmp_path / "b.png")
    else:
        path.write_bytes(b"kept")
    with pytest.raises(SodError, match=r"a\.png.*--overwrite"):
        write_output(path, b"new")
    assert path.read_bytes() == b"kept"
    write_output(path, b"new", overwrite=True)
    write_output(path, b"newer")
    assert path.read_bytes() == b"newer"


@pytest.mark.parametrize("is_renamed", [False, True])
def test_an_interrupted_write_needs_no_overwrite(is_renamed, tmp_path, monkeypatch):
    def interrupt(path, content):
        if is_renamed:
            path.write_bytes(content)
        raise KeyboardInterrupt

    write_output(tmp_path / "a.png", b"first")
    with (tmp_path / output_checks.MANIFEST_NAME).open("a") as file:
        file.write("\n12ab")  # A truncated entry.
    with monkeypatch.context() as patch:
        patch.setattr(output_checks, "write_atomically", interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_output(tmp_path / "a.png", b"second")
    write_output(tmp_path / "a.png", b"third")
    assert (tmp_path / "a.png").read_bytes() == b"third"


def test_concurrent_writers_record_every_file(tmp_path):
    paths = [tmp_path / f"out/{index}.png" for index in range(40)]
    writers = OutputWriter(paths[::2], []), OutputWriter(paths[1::2], [])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: writers[index % 2].write(paths[index], bytes([index])), range(40)))
    OutputWriter(paths, [])
    assert [path.read_bytes() for path in paths] == [bytes([index]) for index in range(40)]


@pytest.mark.parametrize("name", ["in/a.png", "in/new.png", "link/a.png", "hard_link.bin", "inputs.zip"])
def test_inputs_are_protected_even_with_overwrite(name, tmp_path):
    write_output(tmp_path / "in/a.png", b"input")
    (tmp_path / "link").symlink_to(tmp_path / "in")
    (tmp_path / "hard_link.bin").hardlink_to(tmp_path / "in/a.png")
    with zipfile.ZipFile(tmp_path / "inputs.zip", "w") as archive:
        archive.writestr("b.png", b"input")
    input_files = [File.from_path(tmp_path / "in/a.png"), *list_files(tmp_path / "inputs.zip")]
    with pytest.raises(SodError, match="overwrite the inputs"):
        write_output(tmp_path / name, b"output", input_files, overwrite=True)


def test_other_formats_may_be_written_beside_an_input(tmp_path):
    (tmp_path / "model.safetensors").touch()
    write_output(tmp_path / "model.onnx", b"graph", [File.from_path(tmp_path / "model.safetensors")])
    assert (tmp_path / "model.onnx").read_bytes() == b"graph"


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.png", "A.png"], "only in case"), (["directory"], "is a directory"), (["file/a/b.png"], "not a directory")],
)
def test_unwritable_paths_are_rejected(names, message, tmp_path):
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(SodError, match=message):
        OutputWriter([tmp_path / name for name in names], [], overwrite=True)


def test_a_failed_write_names_the_output(tmp_path):
    with OutputWriter([tmp_path / "out/a.png"], []) as writer:
        (tmp_path / "out/a.png").mkdir(parents=True)
        with pytest.raises(SodError, match=r"out/a\.png cannot be written \(Is a directory"):
            writer.write(tmp_path / "out/a.png", b"output")


def test_a_read_only_directory_is_rejected_before_anything_is_computed(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, mode: path != tmp_path)  # Root ignores permissions.
    with pytest.raises(SodError, match=f"{tmp_path} is read-only"):
        OutputWriter([tmp_path / "out/a.png"], [])
