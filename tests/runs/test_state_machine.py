"""No sequence of commands, shards, sweeps, edits, sidecars, lost records and kills loses a user's file.

After any of them, --sync gives the files and records of a fresh run.
"""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from qemsp_cli.batch import runner
from qemsp_cli.batch.executors import scheduling
from qemsp_cli.batch.inputs import create_label_batch, open_runs
from qemsp_cli.batch.job import Job
from qemsp_cli.batch.pairing import create_image_batch
from qemsp_cli.batch.provenance import verify_sources
from qemsp_cli.batch.tasks import Execution
from qemsp_cli.cli.progress import ProgressReporter
from qemsp_cli.errors import UsageError
from qemsp_cli.runs import manifest
from qemsp_cli.runs.layout import MANIFEST_FILE, METADATA_FILE, SUCCESS_FILE
from tests.runs.helpers import read_results

NAMES = ("a", "b", "c")
OUTPUT_TYPES = [("main", "labels"), ("overlay", "overlays")]
SIDECAR_SUFFIXES = (".ovr", ".aux.xml", ".msk")
card_indices = st.integers(0, 1)
names = st.sampled_from(NAMES)
choice_indices = st.integers(0, 99)
modifications = st.sampled_from(["edit", "delete", "empty"])
subdirectories = st.sampled_from(["labels", "overlays"])
shard_counts = st.integers(1, 3)
count_lists = st.sampled_from([(5,), (5,), (9,), (5, 9), (9, 12), (5, 9, 12)])
kill_steps = st.none() | st.sampled_from(range(16))


class EchoJob(Job):
    """Writes files that state their inputs: "OUTPUT_TYPE K CARD NAME VERSION"."""

    command = "segment"

    def process_image(self, task, workspace):
        image = Path(task.path).read_text()
        suffix = "tif" if int(image.split()[-1]) % 2 else "png"
        for k in workspace.values:
            writer = workspace.create_writer(k)
            if "main" in writer.to_write:
                writer.write_bytes("main", suffix, f"main {k} {image}".encode())
            if "overlay" in writer.to_write:
                with writer.create_file("overlay", "png") as path:
                    path.write_text(f"overlay {k} {image}")
            writer.finish_image((1, 1))


class SimulatedKill(BaseException):
    pass


@contextlib.contextmanager
def simulate_kill(step_count):
    """Simulate a kill: after `step_count` changes to outputs or records, every further change raises."""
    step_counter = itertools.count()

    def wrap_change(function):
        def call_unless_killed(path, *arguments, **options):
            is_lock_file = function.__name__ == "unlink" and Path(path).name in (".holder", ".lock")
            if not is_lock_file and not options.get("dir_fd") and next(step_counter) >= step_count:
                raise SimulatedKill
            return function(path, *arguments, **options)

        return call_unless_killed

    with (
        mock.patch("os.replace", wrap_change(os.replace)),
        mock.patch("os.unlink", wrap_change(os.unlink)),
        mock.patch.object(manifest, "append_rows", wrap_change(manifest.append_rows)),
    ):
        yield


def read_run(directory):
    """Return the outputs and records in `directory`, without the scratch files of killed commands."""
    files = read_results(directory).items()
    return {
        name: data for name, data in files if ".partial" not in name and not name.endswith(SIDECAR_SUFFIXES)
    }


def list_recorded_paths(directory):
    rows = manifest.read_rows(directory)
    return {directory / output.file for row in rows for output in row.list_files().values()}


def open_thread_executor(*_):
    return contextlib.nullcontext(scheduling.ThreadExecutor(1, print))


class OutputDirectoryMachine(RuleBasedStateMachine):
    """Two input directories (memory cards) with the same file names, and one output directory."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.counter = itertools.count()
        self.output_directory = self.root / "out"
        self.cards = [self.root / "card0", self.root / "card1"]
        for card, name in itertools.product((0, 1), NAMES):
            self.edit_image(card, name)

    def teardown(self):
        shutil.rmtree(self.root)

    def read_outputs(self):
        paths = (path for path in sorted(self.output_directory.rglob("*")) if path.suffix in (".png", ".tif"))
        return {path: path.read_text() for path in paths if ".partial" not in str(path)}

    def read_sidecars(self):
        paths = (
            path for path in sorted(self.output_directory.rglob("*")) if path.name.endswith(SIDECAR_SUFFIXES)
        )
        return {path: path.read_text() for path in paths}

    def is_backup(self, path):
        return path.is_relative_to(self.output_directory / "previous")

    @initialize(counts=st.sampled_from([(5,), (5, 9), (5, 9, 12)]), overlay=st.booleans())
    def create_first_run(self, counts, overlay):
        assert self.segment_images(0, None, counts, overlay, False, (1, 1), None) == 0

    @rule(
        card=st.sampled_from([0, 0, 1]),
        only_name=st.none() | names,
        counts=count_lists,
        overlay=st.booleans(),
        force=st.booleans(),
        sync=st.booleans(),
        shard=st.sampled_from([(1, 1), (1, 1), (1, 2), (2, 2)]),
        kill_step=kill_steps,
    )
    def run_random_command(self, **command):
        self.segment_images(**command)

    @rule(
        card=st.sampled_from([0, 0, 1]),
        only_name=st.none() | st.none() | names,
        counts=count_lists,
        overlay=st.booleans(),
        shard_count=shard_counts,
        kill_step=kill_steps,
    )
    def compare_sync_with_fresh_run(self, card, only_name, counts, overlay, shard_count, kill_step):
        """Only a user's file may block --sync. Without these files, the run equals a fresh one."""
        command = card, only_name, counts, overlay, False
        if not any(self.cards[card].glob(f"{only_name or '*'}.png")):
            return
        self.segment_images(*command, (1, shard_count), kill_step, sync=True)
        user_files = {
            path for path, text in self.read_outputs().items() if text.startswith(("edited", "foreign"))
        }
        shards = [(index, shard_count) for index in range(1, shard_count + 1)]
        statuses = {self.segment_images(*command, shard, None, sync=True) for shard in shards}
        assert statuses == {0} or user_files
        assert statuses != {0} or (self.output_directory / SUCCESS_FILE).exists()
        if user_files:
            for path, text in self.read_outputs().items():
                if text.startswith(("edited", "foreign")):
                    path.unlink()
            assert {self.segment_images(*command, shard, None, sync=True) for shard in shards} == {0}
        synchronized_directory = self.output_directory
        self.output_directory = synchronized_directory.with_name("fresh")
        assert self.segment_images(*command, (1, 1), None) == 0
        assert read_run(synchronized_directory) == read_run(self.output_directory)
        shutil.rmtree(self.output_directory)
        self.output_directory = synchronized_directory

    @rule(
        name=names,
        choice_index=choice_indices,
        modification=modifications,
        edits_image=st.booleans(),
        kill_step=kill_steps,
    )
    def change_and_rerun(self, name, choice_index, modification, edits_image, kill_step):
        """Repeat the last accepted command, since most random commands are rejected."""
        if edits_image:
            self.edit_image(self.last_command[0], name)
        self.change_result(choice_index, modification)
        self.segment_images(*self.last_command, False, (1, 1), kill_step)

    @rule(name=names, directory=subdirectories, kill_step=kill_steps)
    def add_file_between_kill_and_rerun(self, name, directory, kill_step):
        card, only_name, counts, overlay = self.last_command
        self.segment_images(card, only_name, (counts[0] + 1,), overlay, True, (1, 1), kill_step)
        self.add_foreign_file(name, directory)
        self.segment_images(*self.last_command, False, (1, 1), None)

    @rule(shard_count=shard_counts, force=st.booleans())
    def rerun_in_shards(self, shard_count, force):
        command = self.last_command
        for shard_index in range(1, shard_count + 1):
            self.segment_images(*command, force, (shard_index, shard_count), None)

    @rule(shard_count=shard_counts)
    def replace_all_images_and_rerun_in_shards(self, shard_count):
        card, _, counts, overlay = self.last_command
        for name in NAMES:
            self.edit_image(card, name)
        if self.segment_images(card, None, counts, overlay, True, (1, 1), None) != 0:
            return
        for name in NAMES:
            self.edit_image(card, name)
        for shard_index in range(1, shard_count + 1):
            assert (
                self.segment_images(card, None, counts, overlay, False, (shard_index, shard_count), None) == 2
            )

    @rule(choice_index=choice_indices, suffix=st.sampled_from(SIDECAR_SUFFIXES))
    def add_sidecar(self, choice_index, suffix):
        results = [
            (path, text)
            for path, text in self.read_outputs().items()
            if text.startswith(("main", "overlay")) and not self.is_backup(path)
        ]
        if results:
            path, text = results[choice_index % len(results)]
            Path(f"{path}{suffix}").write_text(f"sidecar {next(self.counter)} of {text}")

    @rule(
        choice_index=choice_indices,
        record_names=st.sets(st.sampled_from([METADATA_FILE, MANIFEST_FILE]), min_size=1),
        is_deleted=st.booleans(),
        changes_counts=st.booleans(),
        shard_count=shard_counts,
    )
    def lose_records_and_force(self, choice_index, record_names, is_deleted, changes_counts, shard_count):
        card, _, counts, overlay = self.last_command
        if self.segment_images(card, None, counts, overlay, True, (1, 1), None) != 0:
            return
        directories = [
            self.output_directory,
            *(self.output_directory / f"k{k}" for k in counts if len(counts) > 1),
        ]
        directory = directories[choice_index % len(directories)]
        image_names = {path.stem for path in self.cards[card].glob("*.png")}
        run_files = {
            path: text for path, text in self.read_outputs().items() if path.parent.parent == directory
        }
        has_unrecorded_edit = any(  # left by --sync
            text.startswith("edited") and path not in list_recorded_paths(directory)
            for path, text in run_files.items()
        )
        if has_unrecorded_edit or any(
            path.stem not in image_names or text.startswith("foreign") for path, text in run_files.items()
        ):
            return  # without records, these files cannot be attributed
        for path in (directory / name for name in record_names if (directory / name).exists()):
            path.write_text("")
            if is_deleted and len(record_names) == 1:  # without either record, the directory is no run
                path.unlink()
        if changes_counts and len(counts) == 1:
            counts = (counts[0] + 1,)
        for shard_index in range(1, shard_count + 1):
            assert self.segment_images(card, None, counts, False, True, (shard_index, shard_count), None) == 0
        recorded = list_recorded_paths(directory)
        assert {path for path in self.read_outputs() if path.parent.parent == directory} == recorded

    def segment_images(self, card, only_name, counts, overlay, force, shard, kill_step, sync=False):
        images = {path.stem: path for path in sorted(self.cards[card].glob(f"{only_name or '*'}.png"))}
        if not images:
            return None
        shard_images = {name: images[name].read_text() for name in list(images)[shard[0] - 1 :: shard[1]]}
        files_before = self.read_outputs()
        status = None
        success_path = self.output_directory / SUCCESS_FILE
        had_success_file = success_path.exists()
        sidecars_before = self.read_sidecars()
        job = EchoJob(variable=("k", counts), extras=("overlay",) if overlay else ())
        batch = create_image_batch(list(map(str, images.values())), [], self.output_directory)
        report = ProgressReporter(is_quiet=True)
        with (
            contextlib.suppress(SimulatedKill),
            mock.patch.object(runner, "open_executor", open_thread_executor),
        ):
            try:
                with simulate_kill(float("inf") if kill_step is None else kill_step):
                    runner.run_batch(
                        job, batch, {}, self.output_directory, Execution(1, None, shard, force, sync), report
                    )
                status = report.finish_batch()
            except UsageError:
                status = 2
        files_after = self.read_outputs()
        if status != 2:
            self.last_command = card, only_name, counts, overlay
        assert status != 2 or files_after == files_before
        if status == 2:
            assert success_path.exists() == had_success_file
        elif status == 1:
            assert not success_path.exists()
        elif status == 0 and sync and shard == (1, 1):
            assert success_path.exists()
        sidecars_after = self.read_sidecars()
        assert sorted(sidecars_after.values()) == sorted(sidecars_before.values())
        for sidecar_path, text in sidecars_after.items():
            described_path = next(
                Path(str(sidecar_path).removesuffix(suffix))
                for suffix in SIDECAR_SUFFIXES
                if sidecar_path.name.endswith(suffix)
            )
            if not self.is_backup(sidecar_path):
                assert files_after.get(described_path) == files_before.get(described_path), (
                    f"stale {sidecar_path}: {text}"
                )
        removed_counts = Counter(files_before.values()) - Counter(files_after.values())
        for path, text in files_before.items():
            if text and removed_counts[text] and files_after.get(path) != text:
                if sync:
                    is_replaceable_edit = force and text.startswith("edited") and path.stem in images
                    is_result = text.startswith(("main", "overlay")) or is_replaceable_edit
                    is_allowed = is_result and not self.is_backup(path)
                else:
                    is_allowed = self.is_removal_allowed(path, text, shard_images, counts, force)
                assert is_allowed, f"lost {path}: {text}"
        if status == 0:
            done_names = images if success_path.exists() else shard_images  # the file covers all shards
            for k, name in itertools.product(counts, done_names):
                directory = self.output_directory / f"k{k}" if len(counts) > 1 else self.output_directory
                for output_type, subdirectory in OUTPUT_TYPES if overlay else OUTPUT_TYPES[:1]:
                    texts = [
                        text
                        for path, text in files_after.items()
                        if path.with_suffix("") == directory / subdirectory / name
                    ]
                    expected = f"{output_type} {k} {images[name].read_text()}"
                    prefix = "" if force and name in shard_images else "edited "
                    assert any(text.removeprefix(prefix).startswith(expected) for text in texts)
        return status

    def is_removal_allowed(self, path, text, shard_images, counts, force):
        name = path.stem
        if name not in shard_images or text.startswith("foreign") or self.is_backup(path):
            return False
        output_type, k, card, *_ = text.split()
        run_directory = path.parent.parent
        is_other_sweep_value = (
            run_directory != self.output_directory and int(run_directory.name[1:]) not in counts
        )
        if is_other_sweep_value and (output_type == "edited" or len(counts) > 1):
            return False
        return force or (
            output_type != "edited" and int(k) in counts and card == shard_images[name].split()[0]
        )

    @rule(card=card_indices, name=names)
    def edit_image(self, card, name):
        self.cards[card].mkdir(exist_ok=True)
        (self.cards[card] / f"{name}.png").write_text(f"card{card} {name} {next(self.counter):03}")

    @rule(card=card_indices, name=names)
    def delete_image(self, card, name):
        (self.cards[card] / f"{name}.png").unlink(missing_ok=True)

    @rule(card=card_indices)
    def move_card(self, card):
        self.cards[card] = self.cards[card].rename(self.root / f"moved{next(self.counter)}")

    @rule()
    def move_run(self):
        (self.root / (directory := f"deeper{next(self.counter)}")).mkdir()
        self.output_directory = self.output_directory.rename(self.root / directory / "out")

    @rule(choice_index=choice_indices, modification=modifications)
    def change_result(self, choice_index, modification):
        if outputs := [
            (path, text) for path, text in self.read_outputs().items() if text.startswith(("main", "overlay"))
        ]:
            path, text = outputs[choice_index % len(outputs)]
            path.write_text(f"edited {text} {next(self.counter)}" if modification == "edit" else "")
            if modification == "delete":
                path.unlink()

    @rule(name=names, directory=subdirectories)
    def add_foreign_file(self, name, directory):
        """Add a file that no row lists. A listed one would count as an edit."""
        file = f"{directory}/{name}.png"
        rows = manifest.read_rows(self.output_directory)
        is_recorded = any(file == output.file for row in rows for output in row.list_files().values())
        if not is_recorded and not (path := self.output_directory / file).exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"foreign {next(self.counter)}")

    @invariant()
    def check_maps_match_their_images(self):
        with contextlib.suppress(UsageError):
            batch = create_label_batch(open_runs([self.output_directory], None), is_one_image=False)
            tasks = [verify_sources(batch.create_task(name)) for name in batch.paths]
            for source in (source for task in tasks for source in task.sources["maps"]):
                if not source.error and os.path.exists(source.image_path) and os.path.exists(source.path):
                    text = Path(source.path).read_text()
                    assert not text or Path(source.image_path).read_text() in text


TestOutputDirectory = OutputDirectoryMachine.TestCase
TestOutputDirectory.settings = settings(
    max_examples=int(os.environ.get("QEMSP_SEQUENCES", 40)), stateful_step_count=25
)
