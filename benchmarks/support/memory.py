"""Watching a daemon's private memory."""

import re
import threading
from collections.abc import Callable
from pathlib import Path


def peak_during(pid: int, work: Callable[[], object]) -> int:
    """The most anonymous memory that the process held, sampled 50 times a second."""
    samples, done = [], threading.Event()

    def sample() -> None:
        while True:
            samples.append(int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]))
            if done.wait(0.02):
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return max(samples) << 10
