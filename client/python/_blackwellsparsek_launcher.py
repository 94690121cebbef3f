"""The commands `bskd` and `bskctl`, which start the programs in the package's folder.

The programs lie there so that they can name NVIDIA's pip packages by relative paths. This module
lies outside the package, because importing that imports PyTorch, which takes seconds.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

PACKAGE = Path(__file__).absolute().with_name("blackwellsparsek")

# As under `ldd -r`, the loader says which libraries and symbols are missing, and runs nothing.
_LDD = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}


class MissingLibraryError(Exception):
    """A program cannot start. The message says what to do."""


def _nvidia_folders() -> list[Path]:
    """Wherever Python finds them: PyTorch may be the system's, and this package a venv's."""
    return [folder for site in sys.path if site for folder in Path(site).glob("nvidia/*/lib")]


def _explain(missing: list[str], folders: list[Path]) -> str:
    runtime = "libcudart.so."
    needed = [name.removeprefix(runtime) for name in missing if name.startswith(runtime)]
    if not needed:
        return f"cannot find {', '.join(missing)}; install what is missing, or set LD_LIBRARY_PATH"
    present = [path.suffix[1:] for folder in folders for path in folder.glob(f"{runtime}??")]
    if not present:
        return (
            f"was built with CUDA {needed[0]}, whose libraries are not installed; install a "
            f"PyTorch for CUDA {needed[0]}, or add the toolkit's lib64 to LD_LIBRARY_PATH"
        )
    return (
        f"was built with CUDA {needed[0]}, but PyTorch's libraries are CUDA {present[0]}'s; "
        f"install a PyTorch for CUDA {needed[0]}, or build blackwellsparsek again with CUDACXX "
        f"set to the nvcc of CUDA {present[0]}"
    )


def environment_for(program: Path) -> dict[str, str]:
    """In which it finds the NVIDIA libraries that PyTorch uses, ahead of any toolkit's."""
    folders = _nvidia_folders()
    search = ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))
    environment = os.environ | ({"LD_LIBRARY_PATH": search} if folders else {})
    loader = subprocess.run(
        [program], env=environment | _LDD, capture_output=True, text=True, errors="replace"
    )
    if missing := re.findall(r"(\S+) => not found", loader.stdout):
        raise MissingLibraryError(f"{program.name} {_explain(missing, folders)}")
    if lacking := re.search(r"undefined symbol: (_*cu\w+)", loader.stderr):
        raise MissingLibraryError(
            f"{program.name} needs {lacking[1]}, which PyTorch's CUDA libraries lack; install a "
            "PyTorch whose CUDA is as new as the toolkit that built blackwellsparsek"
        )
    return environment


def _become(name: str) -> NoReturn:
    # Python changes these as it starts, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        os.execve(PACKAGE / name, sys.argv, environment_for(PACKAGE / name))
    except MissingLibraryError as error:
        print(error, file=sys.stderr)
        sys.exit(127)  # as the loader would


def bskd() -> NoReturn:
    _become("bskd")


def bskctl() -> NoReturn:
    _become("bskctl")
