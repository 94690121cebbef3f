"""A stand-in for systemd, with its socket activation and its descriptor store."""

import fcntl
import os
import signal
import socket
import threading

FIRST_PASSED = 3


class ServiceManager:
    """It keeps the socket listening and the store full while no daemon runs."""

    def __init__(self, folder, device, places=4096):
        self.path, self.places, self.pid = str(folder / "bsk.sock"), places, None
        self.flags = ["--device", device]
        self.stored = []  # pairs of a name and a descriptor
        self.on_message = lambda: None
        self._log, self._ready = folder / "log", threading.Event()
        self._listener = socket.create_server(self.path, family=socket.AF_UNIX)
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind(str(folder / "notices"))
        self._reader = threading.Thread(target=self._read_notices, daemon=True)
        self._reader.start()

    def _read_notices(self):
        while (message := socket.recv_fds(self._notices, 4096, 1))[0] != b"QUIT=1":
            fields, fds = dict(line.split("=") for line in message[0].decode().split()), message[1]
            if "FDSTORE" in fields and len(self.stored) < self.places:
                os.set_inheritable(fds[0], False)
                self.stored.append((fields["FDNAME"], fds.pop()))
            if "FDSTOREREMOVE" in fields:
                fds = [fd for name, fd in self.stored if name == fields["FDNAME"]]
                self.stored = [pair for pair in self.stored if pair[0] != fields["FDNAME"]]
            if "READY" in fields:
                self._ready.set()
            self.on_message()
            for fd in fds:
                os.close(fd)

    def _notify(self, text, fds=()):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.connect(self._notices.getsockname())
            socket.send_fds(sender, [text], fds)

    def flush(self):
        """Waits until it has dealt with every message so far."""
        ours, theirs = os.pipe()
        self._notify(b"BARRIER=1", [theirs])
        os.close(theirs)
        os.read(ours, 1)
        os.close(ours)

    def start(self):
        passed = [("bskd.socket", self._listener.fileno()), *self.stored]
        copies = [
            fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_PASSED + len(passed)) for _, fd in passed
        ]
        actions = [(os.POSIX_SPAWN_DUP2, fd, FIRST_PASSED + i) for i, fd in enumerate(copies)]
        log = (os.POSIX_SPAWN_OPEN, 2, self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        environment = os.environ | {
            "LISTEN_FDS": str(len(passed)),
            "LISTEN_FDNAMES": ":".join(name for name, _ in passed),
            "NOTIFY_SOCKET": self._notices.getsockname(),
            "FDSTORE": "4096",  # which need not be true
        }
        command = ["sh", "-c", 'LISTEN_PID=$$ exec bskd "$@"', "sh", *self.flags]
        self._ready.clear()
        self.pid = os.posix_spawnp("sh", command, environment, file_actions=[*actions, log])
        for fd in copies:
            os.close(fd)
        assert self._ready.wait(120), self.log()

    def stop(self, how=signal.SIGKILL):
        os.kill(self.pid, how)
        _, status = os.waitpid(self.pid, 0)
        self.pid = None
        self.flush()
        expected = 0 if how == signal.SIGTERM else -how
        assert os.waitstatus_to_exitcode(status) == expected, self.log()

    def restart(self, how=signal.SIGKILL):
        self.stop(how)
        self.start()

    def log(self):
        """Of the last daemon."""
        return self._log.read_text()

    def close(self):
        try:
            if self.pid:
                self.stop(signal.SIGTERM)
        finally:
            self._notify(b"QUIT=1")
            self._reader.join()
            self._listener.close()
            self._notices.close()
            for _, fd in self.stored:
                os.close(fd)
