"""What was written against the release works with today's daemon, library and package."""

import json
import re
import sys
from pathlib import Path

import pytest
from conftest import BUILD, run

# The release's Python tests that need not pass, each with the reason.
EXCEPTIONS = {
    "test_products.py::test_a_sparse_tensor_is_packed_again_only_once_it_has_changed": (
        "it uses the private bsk._weight.snapshot_of"
    ),
}
if "BSK_CUDA:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text():
    EXCEPTIONS["test_files.py::test_a_folder_shows_progress_and_needs_little_memory"] = (
        "cuBLASLt alone takes more than its limit, and the release's bskctl links that too"
    )


def compile_against(version, source, folder, *flags):
    program = folder / source.stem
    headers, library = version.source / "client/include", version.build / "lib"
    run("cc", source, f"-I{headers}", f"-L{library}", "-lbsk", *flags, "-o", program)
    return program


def compile_example(release, name, folder, *flags):
    return compile_against(release, release.source / f"client/examples/{name}.c", folder, *flags)


def output_of(program, library):
    assert str(library.build / "lib/libbsk.so.1") in library.run("ldd", program)
    return library.run(program)


def assert_right(program, library):
    assert re.search(r": 0 of \d+ outputs wrong", output_of(program, library))


def test_the_example_for_host_memory(release, today, tmp_path):
    program = compile_example(release, "sparse_gemm", tmp_path)
    with today.serving():
        assert_right(program, today)
        assert_right(program, release)
    with release.serving():  # as after an upgrade, until the daemon is restarted
        assert_right(program, today)


def test_direct_mode_needs_todays_daemon(release, today, tmp_path):
    program = compile_against(today, Path(__file__).with_name("map_weight.c"), tmp_path)
    with today.serving():
        assert output_of(program, today) == "mapped\n2 + 3 = 5\n"
    with release.serving():
        refusal, served = output_of(program, today).splitlines()
    assert "too old for direct mode; upgrade bskd and restart it" in refusal
    assert served == "2 + 3 = 5"


def test_listing_models_needs_todays_daemon(release, today):
    with release.serving(), pytest.raises(AssertionError, match="too old to hold models"):
        today.run("bskctl", "models")


@pytest.mark.parametrize("daemon", ["release", "today"])
def test_both_libraries_get_the_same_bits_from_every_operation(
    daemon, release, today, tmp_path, request
):
    program = compile_against(release, Path(__file__).with_name("every_operation.c"), tmp_path)
    with request.getfixturevalue(daemon).serving():
        old, new = output_of(program, release), output_of(program, today)
    assert new == old
    header = (release.source / "client/include/bsk/bsk.h").read_text()
    operations = {name.lower() for name in re.findall(r"BSK_OP_(\w+) = ", header)}
    assert set(re.findall(r"^(\w+):", old, re.M)) == operations


@pytest.mark.parametrize("name", ["device_memory", "graph"])
def test_the_examples_for_a_gpu(name, release, today, tmp_path):
    cache = (BUILD / "CMakeCache.txt").read_text()
    if "BSK_CUDA:BOOL=ON" not in cache:
        pytest.skip("today's build has no CUDA")
    runtime = Path(re.search(r"^CUDA_cudart_static_LIBRARY:\w+=(.*)", cache, re.M)[1])
    toolkit = Path(re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.*)", cache, re.M)[1]).parents[1]
    flags = (f"-I{toolkit}/include", runtime, "-ldl", "-lpthread", "-lrt")
    program = compile_example(release, name, tmp_path, *flags)
    if not Path("/dev/nvidiactl").exists():
        pytest.skip("there is no GPU")
    with today.serving(device="0"):
        assert_right(program, today)
        assert_right(program, release)


def test_every_released_symbol_keeps_its_version(release, today):
    def exports(version):
        listing = run("nm", "--dynamic", "--defined-only", version.build / "lib/libbsk.so.1")
        return set(re.findall(r" T (\w+)@@?(\S+)", listing))

    assert ("bsk_connect", "BSK_1") in exports(release)
    assert exports(release) - exports(today) == set()
    assert {pair for pair in exports(today) if pair[1] == "BSK_1"} == exports(release)


def keys(value, path=""):
    """The path and type of everything in a JSON value."""
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")}
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    return {(path, type(value))}


def test_bskctl(release, today, tmp_path):
    """The release's works with today's daemon, and today's keeps every key of its JSON."""
    matrix = tmp_path / "w.mtx"
    matrix.write_text("%%MatrixMarket matrix coordinate real general\n2 4 1\n1 1 5\n")
    small = ("--shape", "16x64x64", "--batch", "1", "--context", "64", "--repeats", "1")
    commands = [
        ("load", "m/w", matrix, "--block", "2x2"),
        ("status",),
        ("weights",),
        ("clients",),
        ("doctor",),
        ("tune", "m/w", "--again", "--cache", tmp_path / "cache"),
        ("unload", "m"),
        ("bench", "bsr", "dense", "sparse24", "nvfp4", "mla", "handoff", *small),
    ]

    def answers(version):
        with today.serving():
            assert "\nbsk_up 1\n" in version.run("bskctl", "metrics")
            return {
                command[0]: json.loads(version.run("bskctl", *command, "--json"))
                for command in commands
            }

    old, new = answers(release), answers(today)
    assert keys(old) - keys(new) == set()
    assert old["unload"] == new["unload"] == {"unloaded": [{"name": "m/w", "device": "cpu"}]}


def test_the_python_tests(release):
    """They use the package and the programs that this process would, which are today's."""
    for name in EXCEPTIONS:
        file, test = name.split("::")
        assert f"def {test.split('[')[0]}(" in (release.source / "tests/python" / file).read_text()
    deselected = [f"--deselect=tests/python/{name}" for name in EXCEPTIONS]
    pytest_command = (sys.executable, "-m", "pytest", "--quiet", "tests/python", *deselected)
    assert " passed" in run(*pytest_command, cwd=release.source)
