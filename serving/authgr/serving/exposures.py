"""The exposure log: JSON Lines files, written by a thread so that no request waits for the disk."""

import logging
import secrets
import threading
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from queue import Full, Queue

from authgr.data.exposure import Exposure
from authgr.serving.metrics import Metrics

log = logging.getLogger(__name__)

_WAITING = 20_000  # records held while the disk is slow
_CLOSE_SECONDS = 10


class ExposureLog:
    """Starts a new file at the size limit and deletes none. Replicas can share the folder."""

    def __init__(self, folder: Path, file_bytes: float, metrics: Metrics) -> None:
        self._folder = folder
        self._file_bytes = file_bytes
        self._metrics = metrics
        self._file: FileIO | None = None
        self._failing = False
        self._queue: Queue[Exposure | None] = Queue(_WAITING)
        self._thread = threading.Thread(target=self._run, name="exposures", daemon=True)
        self._thread.start()

    def add(self, exposure: Exposure) -> None:
        try:
            self._queue.put_nowait(exposure)
        except Full:
            self._metrics.exposures.labels("dropped").inc()

    def close(self) -> None:
        """Write what is waiting, unless the disk hangs."""
        with suppress(Full):
            self._queue.put(None, timeout=_CLOSE_SECONDS)
        self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        while exposure := self._queue.get():
            try:
                self._append(exposure.model_dump_json(exclude_none=True).encode() + b"\n")
            except OSError as error:
                if not self._failing:
                    log.error("dropping exposures: cannot write to %s: %s", self._folder, error)
                self._failing = True
            else:
                self._failing = False
            self._metrics.exposures.labels("dropped" if self._failing else "written").inc()
        if self._file:
            self._file.close()

    def _append(self, line: bytes) -> None:
        if self._file and self._is_finished(self._file):
            self._file.close()
            self._file = None
        if not self._file:
            name = f"exposures-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(4)}.jsonl"
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = FileIO(self._folder / name, "x")
        end = self._file.tell()
        if self._file.write(line) < len(line):
            self._file.truncate(self._file.seek(end))  # leave no half line
            raise OSError("the disk is full")

    def _is_finished(self, file: FileIO) -> bool:
        """Full, or taken away by whatever ships the logs."""
        return file.tell() >= self._file_bytes or not Path(file.name).exists()
