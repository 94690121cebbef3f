import os
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest
from conftest import BUILD, MAP_WEIGHT, MAPPED, SERVED, attempt, install, run, serving

RIGHT = ": 0 of 16384 outputs wrong"
STRANGER = 61234


@pytest.fixture
def project(root, tmp_path):
    folder = shutil.copytree(root / "usr/share/doc/bsk/examples", tmp_path / "project")
    shutil.copy(MAP_WEIGHT, folder)
    return folder


def build_with_cmake(project, finding, *options):
    lines = [
        "cmake_minimum_required(VERSION 3.22)",
        "project(outside C)",
        finding,
        "add_executable(example sparse_gemm.c)",
        "target_link_libraries(example PRIVATE bsk::bsk)",
        "add_executable(map_weight map_weight.c)",
        "target_link_libraries(map_weight PRIVATE bsk::bsk)",
    ]
    (project / "CMakeLists.txt").write_text("\n".join(lines))
    run("cmake", "-G", "Ninja", "-S", project, "-B", project / "build", *options)
    run("cmake", "--build", project / "build")
    return project / "build/example"


def test_pkg_config(root, project, daemon):
    found = os.environ | {"PKG_CONFIG_PATH": str(next(root.rglob("bsk.pc")).parent)}
    flags = run("pkg-config", "--cflags", "--libs", "bsk", env=found).split()
    run("cc", "sparse_gemm.c", *flags, cwd=project)
    assert RIGHT in run(project / "a.out")


def test_find_package(root, project, daemon, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    example = build_with_cmake(
        project, "find_package(bsk 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={root}/usr"
    )
    assert RIGHT in run(example)
    assert run(example.with_name("map_weight")) == MAPPED


def test_fetching_by_git_url(root, project, daemon, monkeypatch):
    if "BSK_GIT_URL" not in os.environ:
        pytest.skip("$BSK_GIT_URL is not set")
    finding = f"""include(FetchContent)
        FetchContent_Declare(bsk GIT_REPOSITORY {os.environ["BSK_GIT_URL"]} GIT_TAG main)
        FetchContent_MakeAvailable(bsk)"""
    monkeypatch.delenv("LD_LIBRARY_PATH")
    example = build_with_cmake(project, finding)
    assert RIGHT in run(example)

    # It builds libbsk alone, so direct mode needs the kernels' library of an installed bsk.
    if "libbsk-kernels" not in run("ldconfig", "--print-cache"):
        refusal = run(example.with_name("map_weight"))
        assert "cannot load the kernels' library; install bsk" in refusal
        assert refusal.endswith(SERVED)
    shutil.copy(next(root.rglob("libbsk-kernels.so.*")), project)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project))
    assert run(example.with_name("map_weight")) == MAPPED


def test_the_library_needs_only_libc_and_protobuf(root):
    listing = run("readelf", "--dynamic", next(root.rglob("libbsk.so.1")))
    needed = set(re.findall(r"\(NEEDED\).*\[lib(.*)\.so", listing))
    assert needed - {"m", "dl", "pthread"} == {"c", "protobuf-c"}


def test_the_library_exports_just_its_header(root):
    declared = re.findall(
        r"^(?!static)\w[\w *]*\b(bsk_\w+)\(", (root / "usr/include/bsk/bsk.h").read_text(), re.M
    )
    symbols = run("nm", "--dynamic", "--defined-only", next(root.rglob("libbsk.so.1")))
    assert sorted(re.findall(r" T (\w+)@@BSK_", symbols)) == sorted(declared)
    assert symbols.count(" T ") == len(declared)


@pytest.mark.parametrize("origin", ["build", "deb", "wheel"])
def test_runpaths_have_the_kernels_and_not_the_current_directory(origin, root, tmp_path):
    folders = {"build": [BUILD / "bin", BUILD / "lib"], "deb": [root / "usr"], "wheel": [tmp_path]}
    if origin == "wheel":
        if "BSK_WHEEL" not in os.environ:
            pytest.skip("$BSK_WHEEL is not set")
        zipfile.ZipFile(os.environ["BSK_WHEEL"]).extractall(tmp_path)
    files = [path for folder in folders[origin] for path in folder.rglob("*") if path.is_file()]
    listings = {path.name: attempt("readelf", "--dynamic", path).stdout for path in files}
    assert all("(NEEDED)" in listings[name] for name in ("bskd", "bskctl", "libbsk.so.1"))
    for name, listing in listings.items():
        for paths in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", listing):
            for entry in paths.split(":"):
                assert entry.startswith(("/", "$ORIGIN")), f"{name} has [{paths}]"
                assert not entry.startswith(str(BUILD)), f"{name} has [{paths}]"
    for path in (path for path in files if path.name in ("bskctl", "libbsk.so.1")):
        if "(NEEDED)" in (listing := attempt("readelf", "--dynamic", path).stdout):
            beside = re.findall(r"\$ORIGIN/?([^]:]*)", listing)
            assert any(any((path.parent / to).glob("libbsk-kernels.so.*")) for to in beside), path


def test_inih_is_used_only_as_upstream_offers_it(root):
    needed = run("nm", "--dynamic", root / "usr/bin/bskd")
    assert re.findall(r"\bini_\w+", needed) == ["ini_parse_stream"]


def test_an_upgrade_keeps_the_daemon_and_the_settings(root, package, daemon):
    assert "libuv1" in run("dpkg-deb", "--field", package, "Depends")
    assert re.search(r"^bsk:", (root / "etc/group").read_text(), re.M)
    settings = root / "etc/bsk/bskd.conf"
    settings.write_text("[daemon]\nslice_us = 100\n")
    install(package, root)
    assert "slice_us" in settings.read_text()
    assert f"process {daemon.pid}," in run("bskctl", "status")


def test_only_the_group_may_connect(folder):
    with serving(group=STRANGER):
        assert Path(os.environ["BSK_SOCKET"]).stat().st_mode & 0o777 == 0o660
        user = {"user": STRANGER + 1, "group": STRANGER + 1, "cwd": folder}
        run("bskctl", "bench", "handoff", extra_groups=[STRANGER], **user)
        refusal = attempt("bskctl", "status", extra_groups=[], **user)
        assert (refusal.returncode, "may not use" in refusal.stderr) == (1, True)
        assert "usermod" in attempt("bskctl", "doctor", extra_groups=[], **user).stdout


@pytest.fixture(scope="module")
def system(root):
    """The root, with what the units need of systemd."""
    shutil.copytree("/lib/systemd/system", root / "lib/systemd/system", symlinks=True)
    shutil.copytree(root / "usr/lib/systemd/system", root / "etc/systemd/system")
    for program in ("bin/sh", "sbin/modprobe"):
        (root / program).parent.mkdir(exist_ok=True)
        shutil.copy("/bin/sh", root / program)
    return root


def test_systemd_accepts_every_unit(system):
    units = [unit.name.replace("@", "@0") for unit in (system / "usr/lib/systemd/system").iterdir()]
    assert len(units) == 10
    assert (
        run(
            "systemd-analyze",
            "verify",
            f"--root={system}",
            "--man=no",
            "--recursive-errors=no",
            *units,
        )
        == ""
    )


@pytest.mark.parametrize("unit", ["bskd.service", "bskd@0.service"])
def test_the_service_is_hardened(system, unit):
    run("systemd-analyze", "security", "--offline=yes", f"--root={system}", "--threshold=25", unit)


def test_device_nodes_are_made_outside_the_daemons_unit(root, tmp_path):
    units = root / "usr/lib/systemd/system"
    for daemon_unit in ("bskd.service", "bskd@.service"):
        text = (units / daemon_unit).read_text()
        assert "nvidia-modprobe" not in text
        assert re.findall(r"^(\w+)=.*bsk-devices.service", text, re.M) == ["Wants", "After"]

    for address, minor in [("0000:17:00.0", 3), ("0000:2a:00.0", 0)]:
        (tmp_path / address).mkdir()
        (tmp_path / address / "information").write_text(f"IRQ: \t\t 9\nDevice Minor: \t {minor}\n")
    (tmp_path / "nvidia-modprobe").symlink_to(shutil.which("echo"))
    text = (units / "bsk-devices.service").read_text()
    text = text.replace("/proc/driver/nvidia/gpus", str(tmp_path))
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    calls = [run(*shlex.split(line), env=path) for line in re.findall(r"ExecStart=(.*)", text)]
    assert calls == ["-c 255\n", "-c 3 -c 0\n", "--unified-memory -c 0\n"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_listed_weights_load(line_end, daemon, tmp_path):
    (tmp_path / "a b.mtx").write_text("%%MatrixMarket matrix array real general\n1 1\n2\n")
    lines = [
        "\ufeff# name, file, options",
        "",
        'one "a b.mtx" --shared ',
        "lost none.mtx",
        "unclosed 'a b.mtx' --dtype 'bf16",
        "\ttwo 'a b.mtx'",
    ]
    (tmp_path / "list").write_text(line_end.join(lines))
    outcome = attempt("bsk-load-list", "list", cwd=tmp_path)
    assert outcome.returncode != 0
    assert "none.mtx: cannot open it" in outcome.stderr
    assert re.findall(r"list, line (\d) did not load", outcome.stderr) == ["4", "5"]
    assert re.findall(r"^(\w+) +dense", run("bskctl", "weights"), re.M) == ["one", "two"]


def test_the_manual_pages_cover_the_help(root):
    commands = re.findall(r"^  ([a-z]+) ", run("bskctl", "--help"), re.M)
    options = re.findall(r"--[a-z-]+", run("bskd", "--help"))
    for page, words in [("man1/bskctl.1", commands), ("man8/bskd.8", options)]:
        text = (root / "usr/share/man" / page).read_text().replace("\\-", "-")
        assert words
        assert [word for word in words if word not in text] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("bskctl t", "top tune"),
        ("bskctl bench s", "sparse24"),
        ("bskctl load a b --dtype f", "f16 fp8 fp8a16"),
        ("bskd --lo", "--log-level"),
    ],
)
def test_completion(root, line, offered):
    script = f"""source {root}/usr/share/bash-completion/completions/bskctl
        COMP_WORDS=({line}) COMP_CWORD={line.count(" ")}
        _bsk "${{COMP_WORDS[0]}}" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[*]}}" """
    assert run("bash", "-c", script).strip() == offered
