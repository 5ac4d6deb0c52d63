"""Work that may outlast a page. The page then goes out without it, and asks again with `patient`."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar, cast

from flask import request

T = TypeVar("T")

_SECONDS, _PATIENT_SECONDS = 0.5, 5.0
_KEPT_SECONDS = 20.0
"""An answer that nobody came back for by then may be out of date."""

_unclaimed: dict[str, Future[Any]] = {}
_lock = threading.Lock()


class Pending(Generic[T]):
    """Starts `work` on a thread, or joins the work that an earlier request left for the same question."""

    def __init__(self, question: object, work: Callable[[], T]) -> None:
        is_patient = "patient" in request.args
        self._key = key = repr((request.endpoint, question))
        self._deadline = time.monotonic() + (_PATIENT_SECONDS if is_patient else _SECONDS)
        with _lock:
            future = _unclaimed.get(key)
            if future is None or (future.done() and not is_patient):
                future = _unclaimed[key] = Future()
                threading.Thread(target=self._run, args=(future, work), daemon=True).start()
        self._future = cast(Future[T], future)

    def answer(self, *, keep: bool = False) -> T | None:
        """None if it is not ready in time. `keep` is for a page that may come back for another part."""
        if not wait([self._future], max(self._deadline - time.monotonic(), 0)).done:
            return None
        if not keep:
            self._forget(self._future)
        return self._future.result()

    def _run(self, future: Future[T], work: Callable[[], T]) -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        time.sleep(_KEPT_SECONDS)
        self._forget(future)

    def _forget(self, future: Future[T]) -> None:
        with _lock:
            if _unclaimed.get(self._key) is future:
                del _unclaimed[self._key]
