"""A Celery broker in a folder, for one machine with no Redis.

Kombu's own creates a message's file before filling it, so a worker may take it half-written.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty
from time import time_ns
from typing import Any
from uuid import uuid4

from kombu.transport import virtual
from kombu.utils.json import dumps, loads


class Channel(virtual.Channel):
    @cached_property
    def _folder(self) -> Path:
        client: Any = self.connection.client
        folder = Path(client.transport_options["folder"])
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        draft = self._folder / f"{time_ns()}-{uuid4().hex}.draft"
        draft.write_text(dumps(message))
        draft.rename(draft.with_suffix(f".{queue}"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(self._folder.glob(f"*.{queue}")):
            # Whoever deletes the file has taken it. A power cut may have left it empty.
            with suppress(FileNotFoundError, ValueError):
                text = path.read_text()
                path.unlink()
                return loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(list(self._folder.glob(f"*.{queue}")))

    def _purge(self, queue: str) -> int:
        paths = list(self._folder.glob(f"*.{queue}"))
        for path in paths:
            path.unlink(missing_ok=True)
        return len(paths)


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "filesystem"
