"""The package and its units under a real systemd, in a container, on the cpu backend.

`tests/run --systemd` makes the container's root. The tests take root's rights.
"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

BUILD = Path(os.environ["BSK_BUILD"])
ON_THE_CPU = """[Service]
ExecStart=
ExecStart=bskd --device cpu --config /etc/bsk/bskd.conf
WatchdogSec=3
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Host:
    def __init__(self, root, container):
        children = Path(f"/proc/{container.pid}/task/{container.pid}/children")

        def find_systemd():
            assert container.poll() is None, "the container did not start"
            self._enter = ["nsenter", "--all", "--target", *children.read_text().split()[-1:]]
            state = self.attempt("systemctl is-system-running --wait").stdout
            return state.strip() in ("running", "degraded")

        self.root = root
        eventually(find_systemd)

    def command(self, line):
        return [*self._enter, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", line]

    def attempt(self, line):
        return subprocess.run(self.command(line), capture_output=True, text=True, timeout=120)

    def run(self, line):
        outcome = self.attempt(line)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome.stdout

    def write(self, path, text):
        (self.root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path[1:]).write_text(text)

    def ask(self, words):
        return json.loads(self.run(f"bskctl {words} --json"))

    def show(self, key, unit="bskd"):
        return self.run(f"systemctl show --value -p {key} {unit}").strip()

    def versions(self, options=""):
        """By name. A weight that is no model has None."""
        weights, models = (self.ask(f"{kind} {options}")[kind] for kind in ("weights", "models"))
        return {own["name"]: own.get("version") for own in weights + models}

    def await_load_list(self, unit="bsk-load"):
        eventually(lambda: not self.run("systemctl list-jobs --no-legend").strip())
        assert self.show("Result", unit) == "success"

    def await_next_daemon(self, last):
        eventually(lambda: self.show("MainPID") not in (last, "0"))
        self.run("bskctl status")
        self.await_load_list()

    def log(self, unit):
        self.run("journalctl --sync")
        return self.run(f"journalctl -o cat -u {unit} -n 100")


def matrix(value):
    return f"%%MatrixMarket matrix array real general\n1 1\n{value}\n"


def make_package(folder, revision):
    options = ["-B", folder, "-D", f"CPACK_DEBIAN_PACKAGE_RELEASE={revision}"]
    subprocess.run(["cpack", "--config", BUILD / "CPackConfig.cmake", *options], check=True)


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    root = tmp_path_factory.mktemp("systemd") / "bsk-test"
    subprocess.run(["cp", "-a", os.environ["BSK_TEST_ROOT"], root], check=True)
    for revision in (1, 2):
        make_package(root / "opt", revision)
    shutil.copy(BUILD / "bin/example_reconnect", root / "opt")
    options = ["--quiet", "--register=no", "--keep-unit", "--private-network", "--console=passive"]
    command = ["systemd-nspawn", *options, "--boot", "-D", root]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as container:
        try:
            host = Host(root, container)
            host.write("/etc/systemd/system/bskd.service.d/cpu.conf", ON_THE_CPU)
            host.run("dpkg -i /opt/bsk_*-1_*.deb")
            yield host
        finally:
            container.terminate()
    shutil.rmtree(root)


@pytest.fixture
def host(booted):
    """Its socket listens, and no daemon runs."""
    booted.write("/srv/one.mtx", matrix(1))
    booted.write("/srv/two.mtx", matrix(2))
    booted.write("/etc/bsk/weights", "one /srv/one.mtx --shared\ntwo /srv/two.mtx\n")
    yield booted
    print(booted.run("journalctl -o cat -n 25 -u 'bsk*'"))
    booted.run("systemctl stop bskd; rm -f /etc/systemd/system/bskd.service.d/more.conf")
    booted.run("systemctl daemon-reload")


@pytest.fixture
def loaded(host):
    """The versions of the list's weights, and of one more."""
    host.run("bskctl load by-hand /srv/one.mtx")
    host.await_load_list()
    return host.versions()


@pytest.fixture
def client(host, loaded):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(host.command("/opt/example_reconnect"), **pipes) as program:
        assert program.stdout.readline() == "running\n"
        yield program
        assert program.communicate()[0].endswith("all right\n")


def test_the_first_client_starts_the_daemon_and_its_load_list(host):
    assert host.show("ActiveState") == "inactive"
    assert "named weights are kept across restarts" in host.run("bskctl status")
    host.await_load_list()
    assert host.versions().keys() == {"one", "two"}
    assert host.run(f"stat -c %U /proc/{host.show('MainPID')}") == "bsk\n"


@pytest.mark.parametrize(
    "ending",
    [
        "systemctl restart bskd",
        "systemctl kill --signal KILL bskd",
        "systemctl kill --signal STOP bskd",  # which the watchdog notices
        "systemctl daemon-reexec; systemctl restart bskd",
        "dpkg -i /opt/bsk_*-2_*.deb; systemctl restart bskd",
    ],
)
def test_weights_and_a_client_outlive_the_daemon(host, client, ending):
    before, last = host.versions(), host.show("MainPID")
    stored = host.show("NFileDescriptorStore")
    host.run(ending)
    assert client.stdout.readline() == "reconnected\n"
    host.await_next_daemon(last)
    assert host.versions() == before
    assert host.show("NFileDescriptorStore") == stored
    if "STOP" in ending:
        assert "Watchdog timeout" in host.log("bskd")


def test_the_load_list_loads_only_what_has_changed(host, loaded):
    host.write("/srv/two.mtx", matrix(3))
    host.run("systemctl restart bskd")
    host.await_load_list()
    assert {name for name, own in host.versions().items() if own != loaded[name]} == {"two"}
    assert "one is loaded already" in host.log("bsk-load")


def test_the_load_list_runs_after_a_crash_too(host, loaded):
    last = host.show("MainPID")
    host.run("bskctl unload one; systemctl kill --signal KILL bskd")
    host.await_next_daemon(last)
    assert host.versions().keys() == loaded.keys()


def test_an_upgrade_leaves_the_daemon_running(host, loaded):
    last = host.show("MainPID")
    host.run("dpkg -i /opt/bsk_*-2_*.deb")
    assert (host.show("MainPID"), host.versions()) == (last, loaded)


def test_stopping_the_daemon_frees_all(host, loaded):
    host.run("systemctl stop bskd")
    assert host.show("NFileDescriptorStore") == "0"
    host.run("bskctl status")
    host.await_load_list()
    assert host.versions().keys() == {"one", "two"}


def test_unloading_takes_descriptors_out_of_the_store(host, loaded):
    for name in loaded:
        host.run(f"bskctl unload {name}")
    assert host.show("NFileDescriptorStore") == "1"  # the manifest


def test_a_full_store_is_reported(host):
    host.write(
        "/etc/systemd/system/bskd.service.d/more.conf", "[Service]\nFileDescriptorStoreMax=4"
    )
    host.run("systemctl daemon-reload; bskctl status")
    host.await_load_list()
    host.run("bskctl load third /srv/one.mtx")
    assert "only 2 of 3 named weights are kept" in host.run("bskctl status")
    host.run("systemctl restart bskd")
    assert host.versions().keys() == {"one", "two"}


def test_more_descriptors_than_the_usual_limit(host):
    host.run("for i in $(seq 1100); do bskctl load w$i /srv/one.mtx; done")
    host.await_load_list()
    before = host.versions()
    host.run("systemctl restart bskd")
    assert host.versions() == before
    assert host.ask("status")["store"]["kept_weights"] == 1102


def test_the_units_for_one_device(host):
    options = "--socket /run/bsk/gpu-cpu.sock"
    host.write("/etc/bsk/weights-cpu", "own /srv/one.mtx\n")
    host.run(f"systemctl start bskd@cpu.socket; bskctl load by-hand /srv/two.mtx {options}")
    host.await_load_list("bsk-load@cpu")
    host.run("systemctl restart bskd@cpu")
    assert host.versions(options) == {"own": 1, "by-hand": 1}
    host.run("systemctl stop bskd@cpu.socket bskd@cpu")


def test_the_metrics_unit(host):
    folder = "/var/lib/prometheus/node-exporter"
    host.run(f"mkdir -p {folder}; systemctl start bsk-metrics")
    assert "bsk_" in host.run(f"cat {folder}/bsk.prom")


def test_removing_the_package_stops_all(host, loaded):
    host.run("dpkg -r bsk")
    assert host.attempt("grep -lx bskd /proc/[0-9]*/comm").stdout == ""
    host.run("dpkg -i /opt/bsk_*-1_*.deb")
    assert host.show("ActiveState", "bskd.socket") == "active"
