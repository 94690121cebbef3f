"""Waits for a daemon that a test has just started."""

import socket
import time


def wait_until_listening(daemon, path):
    """The file alone says too little: it is there before it has its mode."""
    while True:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                return
        assert daemon.poll() is None, daemon.stderr.read()
        time.sleep(0.01)
