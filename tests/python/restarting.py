"""What the tests of restarts share."""

import contextlib
import os
import random
import threading
import time

from blackwellsparsek._daemon import _point_at
from conftest import HAS_GPU
from service_manager import ServiceManager


@contextlib.contextmanager
def managed(folder, **options):
    """A daemon with a descriptor store, which this process and its children use."""
    manager, before = (
        ServiceManager(folder, "0" if HAS_GPU else "cpu", **options),
        os.environ["BSK_SOCKET"],
    )
    (folder / "config").write_text("[daemon]\nspin_us = 20\n")
    manager.flags += ["--config", str(folder / "config")]
    try:
        manager.start()
        _point_at(manager.path)
        yield manager
    finally:
        _point_at(before, ending=manager.path)
        manager.close()


@contextlib.contextmanager
def killing(manager, times, longest_pause):
    """Restarts the daemon at random moments. Yields a function that says whether more will come."""

    def kill_all():
        pauses = random.Random(0)
        for _ in range(times):
            time.sleep(pauses.uniform(0, longest_pause))
            manager.restart()
        finished.append(True)

    finished, killer = [], threading.Thread(target=kill_all)
    killer.start()
    try:
        yield killer.is_alive
    finally:
        killer.join()
    assert finished
