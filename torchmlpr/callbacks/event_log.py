"""Writing TensorBoard's files.

PyTorch's `SummaryWriter` writes from a thread, which prints a traceback when the disk is full, and it replaces the
projector's index. This log writes from the caller's thread, and only to files that it has made.
"""

import itertools
import posixpath
import time
import uuid
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat import tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.summary.writer.record_writer import RecordWriter

_INDEX = "projector_config.pbtxt"
_OUR_INDEX = b"# Written by torchmlpr, which adds each fit's latent points below.\n"
_FLUSH_SECONDS = 5


class EventLog:
    """A new event file in a folder, which may be any path or URL that TensorBoard can write to."""

    def __init__(self, folder: str) -> None:
        tf.io.gfile.makedirs(folder)
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{time.time():017.6f}.{uuid.uuid4().hex[:8]}"
        self._folder, self._flushed = folder, time.monotonic()
        self._records = RecordWriter(tf.io.gfile.GFile(posixpath.join(folder, name), "wb"))
        self._records.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def add(self, summary: Summary, step: int = 0) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._records.flush()
            self._flushed = time.monotonic()

    def add_points(self, points: NDArray[np.floating], labels: Sequence[str] | None, tag: str, step: int) -> None:
        """Add (n, q) points to the projector, beside any that it has. A label may hold no tab or line break."""
        stem = f"{step:05d}/{tag.replace('/', '_')}"
        places = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        place = next(each for each in places if not tf.io.gfile.exists(posixpath.join(self._folder, each)))
        folder, config = posixpath.join(self._folder, place), ProjectorConfig()
        entry = config.embeddings.add(tensor_name=f"{tag}{place.removeprefix(stem)}:{step:05d}")
        home, shared = self._folder, posixpath.join(self._folder, _INDEX)
        index = _read(shared) if tf.io.gfile.exists(shared) else _OUR_INDEX
        if not index.startswith(_OUR_INDEX):
            # Another program's index stays as it is. With an event file, the points' folder is a run of its own.
            home, place, index = folder, "", _OUR_INDEX
            EventLog(folder).close()
        tf.io.gfile.makedirs(folder)
        entry.tensor_path = posixpath.join(place, "tensors.tsv")
        _write(posixpath.join(home, entry.tensor_path), _lines("\t".join(map(str, row)) for row in points.tolist()))
        if labels is not None:
            entry.metadata_path = posixpath.join(place, "metadata.tsv")
            _write(posixpath.join(home, entry.metadata_path), _lines(labels))
        _write(posixpath.join(home, _INDEX), index + str(config).encode())

    def close(self) -> None:
        self._records.close()


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _read(path: str) -> bytes:
    with tf.io.gfile.GFile(path, "rb") as file:
        return bytes(file.read())


def _write(path: str, content: bytes) -> None:
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(content)
