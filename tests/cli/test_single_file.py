"""-o FILE, -o - and pipes as inputs."""

import gzip
import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from qemsp_cli.batch.jobs import outputs
from tests.batch.executors.subprocesses import ENVIRONMENT
from tests.commands import run_qemsp
from tests.helpers import make_disc, make_photo, read_directory, save_image

COMMAND = (sys.executable, "-m", "qemsp_cli")
SEGMENT = ("segment", "photos/a.png", "-k", "20")
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs FIFOs, links and /dev/fd")


@pytest.fixture(autouse=True)
def check_no_scratch_remains(working_directory, monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(working_directory / "temporary"))
    yield
    assert not os.listdir("temporary")
    assert not list(working_directory.rglob(".partial-*-*-*"))


@pytest.fixture
def create_pipe():
    """Return a function that returns the /dev/fd path of a new pipe, to which a thread writes `data`."""
    descriptors = []

    def write_data(descriptor, data):
        with open(descriptor, "wb") as file:
            file.write(data)

    def open_pipe(data):
        read_descriptor, write_descriptor = os.pipe()
        descriptors.append(read_descriptor)
        threading.Thread(target=write_data, args=(write_descriptor, data), daemon=True).start()
        return f"/dev/fd/{read_descriptor}"

    yield open_pipe
    for descriptor in descriptors:
        os.close(descriptor)


def read_bytes(path):
    return Path(path).read_bytes()


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_file_and_extras_equal_those_of_a_batch():
    extras = ("--overlay", "--regions", "--graph", "--polygons")
    run_qemsp(*SEGMENT, *extras, "-o", "run")
    run_qemsp(*SEGMENT, *extras, "-o", "new/directory/x.v2.png")
    expected_files = {
        "x.v2.png": "labels/a.png",
        "x.v2.overlay.png": "overlays/a.png",
        "x.v2.nodes.csv": "regions/a.nodes.csv",
        "x.v2.edges.csv": "regions/a.edges.csv",
        "x.v2.graph.npz": "graphs/a.npz",
        "x.v2.polygons.geojson": "polygons/a.geojson",
    }
    assert set(os.listdir("new/directory")) == set(expected_files)
    for name, file in expected_files.items():
        assert read_bytes(f"new/directory/{name}") == read_bytes(f"run/{file}")
    assert os.stat("new/directory/x.v2.png").st_mode == os.stat("photos/a.png").st_mode


@pytest.mark.parametrize(
    ("command", "expected_files"),
    [
        ("cluster photos/a.png -k 20", {"x.png": "labels/a.png", "x.clusters.png": "clusters/a.png"}),
        ("saliency photos/a.png -k 20", {"x.png": "saliency/a.png"}),
        ("render truth/a.png --images photos/a.png --style mean", {"x.png": "a.png"}),
        ("pool truth/a.png --values photos/a.png --reduce mean", {"x.png": "pooled/a.png"}),
    ],
)
def test_other_commands_write_file_and_standard_output(command, expected_files, capfdbinary):
    for output in ("run", "single/x.png", "-"):
        assert run_qemsp(*command.split(), "-o", output).stdout == ""
    assert capfdbinary.readouterr().out == read_bytes("single/x.png")
    assert set(os.listdir("single")) == set(expected_files)
    for name, file in expected_files.items():
        assert read_bytes(f"single/{name}") == read_bytes(f"run/{file}")


@pytest.mark.parametrize(
    ("name", "read_labels"),
    [
        ("x.TIFF", tifffile.imread),
        ("x.npy", np.load),
        ("x.csv", lambda path: np.loadtxt(path, delimiter=",")),
    ],
)
def test_suffix_selects_format(name, read_labels):
    run_qemsp(*SEGMENT, "-o", "x.png", "--format", "png")
    run_qemsp(*SEGMENT, "-o", name)
    assert np.array_equal(read_labels(name), read_pixels("x.png"))
    pool = ("pool", "x.png", "--values", "truth/a.png", "--reduce", "majority", "-o")
    run_qemsp(*pool, "pooled.png")
    run_qemsp(*pool, name)
    assert np.array_equal(read_labels(name), read_pixels("pooled.png"))


def test_pool_converts_to_png_only_without_loss():
    classes = read_pixels("truth/a.png").astype(np.int64) * 1000
    pool = ("pool", "truth/a.png", "--values", "values.npy", "--reduce", "majority", "-o", "x.png")
    np.save("values.npy", classes)
    run_qemsp(*pool)
    for values in (-classes, classes * 1000, classes.astype(float)):
        np.save("values.npy", values)
        assert "the suffix .npy" in run_qemsp(*pool, expected_exit_code=1).stderr
    assert np.array_equal(read_pixels("x.png"), classes)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("segment photos -o new/x.png", "has 3 images"),
        ("segment photos -o -", "has 3 images"),
        ("segment photos/a.png -k 10,20 -o x.png", "2 values"),
        ("cluster photos/a.png --cutoff 10,20 -o x.png", "2 values"),
        ("segment photos/a.png --format tif -o x.png", "conflicts"),
        ("segment photos/a.png -k 70000 -o x.png", "at most 65,535"),
        ("segment photos/a.png --shard 1/2 -o x.png", "--shard"),
        ("segment photos/a.png --overlay -o -", "--overlay"),
        ("segment photos/a.png -o truth/../photos/a.png --force", "replace the input"),
        ("segment photos/a.png --mask truth -o truth/a.png", "replace the input"),
        ("segment x.overlay.png --overlay -o x.png", "replace the input"),
        ("segment photos/a.png --regions -o x.png", "x.nodes.csv is a directory"),
        ("render run -o photos/a.png", "replace the input"),
        ("render run -o run/labels/a.png", "replace the input"),
        ("pool run --values truth -o run/segments.csv", "replace the input"),
        ("segment photos/a.png -o run/run.json", "is a file"),
        ("segment photos/a.png -o photos/b.png/x.png", "cannot write"),
    ],
)
def test_usage_error_changes_nothing(command, message, working_directory):
    run_qemsp(*SEGMENT, "-o", "run")
    shutil.copy("photos/a.png", "x.overlay.png")
    os.mkdir("x.nodes.csv")
    expected_state = read_directory(working_directory), set(os.listdir())
    assert message in run_qemsp(*command.split(), expected_exit_code=2).stderr
    assert (read_directory(working_directory), set(os.listdir())) == expected_state


@requires_posix
@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_linked_input_is_not_replaced(create_link):
    create_link("photos/a.png", "x.png")
    run_qemsp(*SEGMENT, "-o", "x.png", expected_exit_code=2)
    run_qemsp("segment", "x.png", "-o", "photos/a.png", expected_exit_code=2)
    with open("photos/a.png", "ab+") as file:
        file.seek(0)
        for paths in (("x.png", f"/dev/fd/{file.fileno()}"), (f"/dev/fd/{file.fileno()}", "x.png")):
            result = run_qemsp("segment", paths[0], "-o", paths[1], expected_exit_code=2)
            assert "replace the input" in result.stderr


def test_directory_with_image_suffix_stays_directory():
    os.mkdir("x.png")
    for output in ("x.png", "y.png/"):
        run_qemsp(*SEGMENT, "-o", output)
        assert Path(output, "labels/a.png").exists()
    for output in ("z.jpg", "z.gpkg", "z.geojson"):
        assert "names a directory" in run_qemsp(*SEGMENT, "-o", output).stderr


def test_failure_keeps_old_files_and_creates_no_directory(monkeypatch):
    Path("x.png").write_text("old")
    Path("broken.png").write_bytes(read_bytes("photos/a.png")[:200])
    for output in ("x.png", "new/x.png"):
        run_qemsp("segment", "broken.png", "-o", output, expected_exit_code=1)

    def raise_disk_full(path, graphs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(outputs, "write_graphs", raise_disk_full)  # after the labels
    stderr = run_qemsp(*SEGMENT, "--graph", "-o", "x.png", expected_exit_code=1).stderr
    assert "cannot write x.png: No space left" in stderr
    assert read_bytes("x.png") == b"old"
    assert set(os.listdir()) == {"photos", "truth", "temporary", "x.png", "broken.png"}


def test_replacement_backs_up_sidecars_and_keeps_other_files():
    Path("x.tif.ovr").write_text("overviews")
    os.mkdir(".partial-download")
    os.utime(".partial-download", (0, 0))
    assert "x.tif.ovr~" in run_qemsp(*SEGMENT, "-o", "x.tif").stderr
    assert set(os.listdir()) == {"photos", "truth", "temporary", "x.tif", "x.tif.ovr~", ".partial-download"}


def test_crs_sidecar_is_written_and_kept_on_rerun():
    rasterio = pytest.importorskip("rasterio")
    crs = rasterio.CRS.from_proj4("+proj=ob_tran +o_proj=longlat +o_lat_p=40 +o_lon_p=0 +lon_0=10 +R=6371229")
    profile = {"width": 64, "height": 48, "count": 1, "dtype": "uint8", "crs": crs}
    with rasterio.open("scene.tif", "w", transform=rasterio.Affine(0.1, 0, 5, 0, -0.1, 5), **profile) as file:
        file.write(make_photo()[..., 0], 1)
    for _ in range(2):
        run_qemsp("segment", "scene.tif", "-k", 20, "-o", "single/x.tif")
    assert sorted(os.listdir("single")) == ["x.tif", "x.tif.aux.xml"]
    with rasterio.open("single/x.tif") as labels, rasterio.open("scene.tif") as scene:
        assert labels.crs == scene.crs
    assert "omits the CRS" in run_qemsp("segment", "scene.tif", "-k", 20, "-o", os.devnull).stderr


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.nii.gz"])
def test_file_outside_run_keeps_its_mask(name, run_evaluate):
    save_image(Path("mask.png"), make_disc((48, 64), 20).astype("uint8") * 255)
    run_qemsp(*SEGMENT, "--mask", "mask.png", "-o", "run")
    run_qemsp(*SEGMENT, "--mask", "mask.png", "-o", name)
    (expected_row,) = run_evaluate("run", "--truth", "truth/a.png")
    (row,) = run_evaluate(name, "--truth", "truth/a.png", "--images", "photos/a.png")
    assert float(row["k"]) == 20
    assert all(row[column] == expected_row[column] for column in ("asa", "br", "ev"))


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_file_outside_run_is_upright(name):
    exif = Image.Exif()
    exif[274] = 3
    Image.fromarray(make_photo()).save("rotated.jpg", exif=exif)
    for labels, rendering in (("run", "expected.png"), (name, "actual.png")):
        run_qemsp("segment", "rotated.jpg", "-k", 20, "-o", labels)
        run_qemsp("render", labels, "--images", "rotated.jpg", "-o", rendering)
    assert read_bytes("actual.png") == read_bytes("expected.png")


@requires_posix
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "gif", "ppm", "jp2", "npy", "nii.gz"])
def test_pipe_equals_file(suffix, create_pipe):
    path = f"image.{suffix}"
    if suffix == "npy":
        np.save(path, make_photo())
    elif suffix == "nii.gz":
        nibabel = pytest.importorskip("nibabel")
        Path(path).write_bytes(gzip.compress(nibabel.Nifti1Image(make_photo()[..., 0], np.eye(4)).to_bytes()))
    else:
        Image.fromarray(make_photo()).save(path)
    run_qemsp("segment", path, "-k", 20, "-o", "expected.npy")
    run_qemsp("segment", create_pipe(read_bytes(path)), "-k", 20, "-o", "actual.npy")
    assert read_bytes("actual.npy") == read_bytes("expected.npy")


@requires_posix
def test_pipes_as_run_and_auxiliary_input(create_pipe):
    run_qemsp(*SEGMENT, "-o", "x.csv")
    run_qemsp("render", "x.csv", "--images", "photos/a.png", "-o", "expected.png")
    labels, image = (create_pipe(read_bytes(path)) for path in ("x.csv", "photos/a.png"))
    run_qemsp("render", labels, "--images", image, "-o", "actual.png")
    assert read_bytes("actual.png") == read_bytes("expected.png")


@requires_posix
def test_fifo_with_output_directory_is_one_image_and_resumes():
    os.mkfifo("frame")
    for expected_status in ("1 written", "1 up to date"):
        threading.Thread(target=Path("frame").write_bytes, args=[read_bytes("photos/a.png")]).start()
        assert expected_status in run_qemsp("segment", "frame", "-k", 20, "-o", "run").stderr
    assert os.listdir("run/labels") == ["frame.png"]


@requires_posix
@pytest.mark.parametrize(
    ("data", "exit_code", "message"),
    [(b"", 2, "is empty"), (b"photos/a.png\n", 2, "pass -"), (b"\x89PNG\r\n\x1a\n truncated", 1, "")],
)
def test_invalid_pipe_gets_one_error_that_names_it(data, exit_code, message, create_pipe):
    path = create_pipe(data)
    result = run_qemsp("segment", path, "-q", "-o", "x.png", expected_exit_code=exit_code)
    (line,) = result.stderr.splitlines()
    assert path in line
    assert message in line


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "PPM", "WEBP"])
def test_binary_data_as_path_list_gets_one_error(file_format):
    buffer = io.BytesIO()
    Image.new("RGB", (64, 48), "white").save(buffer, file_format)
    command = [*COMMAND, "segment", "-", "-o", "run"]
    result = subprocess.run(command, input=buffer.getvalue(), capture_output=True, env=ENVIRONMENT)
    (line,) = result.stderr.splitlines()
    assert b"/dev/stdin" in line
    assert result.returncode == 2
    assert not os.path.exists("run")


@requires_posix
def test_terminal_is_rejected_and_null_device_is_kept():
    terminal_paths = [f"/dev/fd/{descriptor}" for descriptor in os.openpty()]
    for arguments in ((*SEGMENT, "-o", terminal_paths[1]), ("segment", terminal_paths[1], "-o", "x.png")):
        assert "is a terminal" in run_qemsp(*arguments, expected_exit_code=2).stderr
    for path in terminal_paths:
        os.close(int(Path(path).name))
    run_qemsp(*SEGMENT, "-o", os.devnull)
    assert Path(os.devnull).is_char_device()


@requires_posix
def test_standard_streams_may_be_sockets():
    run_qemsp(*SEGMENT, "-o", "expected.png")
    parent, child = socket.socketpair()  # as Node.js creates for a child process
    command = [*COMMAND, "segment", "/dev/stdin", "-k", "20", "-o", "/dev/stdout"]
    with parent, child, subprocess.Popen(command, stdin=child, stdout=child, env=ENVIRONMENT):
        child.close()
        parent.sendall(read_bytes("photos/a.png"))
        parent.shutdown(socket.SHUT_WR)
        assert b"".join(iter(lambda: parent.recv(1 << 16), b"")) == read_bytes("expected.png")


@requires_posix
def test_closed_pipe_ends_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *SEGMENT, "-o", "-"], env=ENVIRONMENT, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_parallel_pattern_rule_writes_only_its_targets():
    command = f"{' '.join(COMMAND)} segment $< -k 20 -o $@"
    Path("Makefile").write_text(f"all: out/a.png out/b.png\nout/%.png: photos/%.png\n\t{command}\n")
    subprocess.run(["make", "-j2"], env=ENVIRONMENT, check=True)
    assert sorted(os.listdir("out")) == ["a.png", "b.png"]
    assert subprocess.run(["make", "--question"]).returncode == 0
