"""Makes sure that the daemon holds a checkpoint, once."""

import contextlib
import hashlib
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import transformers

from .._connection import Connection
from .._daemon import find_program
from .._library import DENIED, IN_USE, Error
from .._model import Model
from .._spec import type_name
from . import files
from .build import Recipe, load
from .checkpoint import Checkpoint
from .layout import Format, Packing, new_layout
from .publish import open_if_present, write_model

_POLL_SECONDS = 0.05
_LONGEST_STEM = 80  # characters of a default name, which leaves room for the layers'


def stem_of(source: str) -> str:
    """For a default name: a folder's own name, or a Hub id, if a name can hold that."""
    stem = Path(source).resolve().name if Path(source).is_dir() else source
    return stem if len(stem) <= _LONGEST_STEM and stem.isascii() and stem.isprintable() else "model"


class Request(NamedTuple):
    """All that decides what the daemon holds, apart from the checkpoint's files."""

    source: str
    hub_options: dict[str, Any]
    packing: Packing
    recipe: Recipe
    shared: bool
    trust_users: bool

    def options(self) -> dict[str, Any]:
        """Those that are not at their defaults, as JSON has them."""
        format, recipe = self.packing.format, self.recipe
        given = {
            **format._asdict(),
            "dtype": format.dtype and type_name(format.dtype),
            "dense": format.sparse is False,
            "keep": self.packing.keep,
            "fuse": self.packing.fuse,
            "model_class": recipe.model_class and recipe.model_class.__name__,
            "model_dtype": recipe.dtype != "auto" and recipe.dtype,
            "settings": recipe.overrides(),
            "shared": self.shared,
            "trust_users": self.trust_users,
            **{key: self.hub_options[key] for key in ("revision", "subfolder")},
        }
        text = json.dumps({key: value for key, value in given.items() if value}, default=str)
        options: dict[str, Any] = json.loads(text.replace('"torch.', '"'))
        return options

    def default_name(self) -> str:
        """The source and the format, and a hash of whatever else sets it apart."""
        stem, others = stem_of(self.source), self.options()
        format = others.pop("dtype", None)
        if Path(self.source).is_dir():
            others["folder"] = str(Path(self.source).resolve())
        elif stem != self.source:
            others["stem"] = self.source
        digest = hashlib.sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()[:8]
        return ":".join(filter(None, (stem, format, digest if others else None)))


def locked_draft(
    connection: Connection, name: str, shared: bool = False, trust_users: bool = False
) -> Model:
    """Waits for any other process of this user's that is loading the same name."""
    while True:
        try:
            return Model.create(connection, name, shared, trust_users, True)
        except Error as error:
            if error.status != IN_USE:
                raise
        time.sleep(_POLL_SECONDS)


def _pack_here(draft: Model, checkpoint: Checkpoint, request: Request) -> None:
    config = files.config_from(checkpoint.config, request.recipe.overrides())
    path = checkpoint.generation_config
    generation = path and transformers.GenerationConfig.from_pretrained(path.parent)
    model = load(config, generation, checkpoint.state_dict(), request.recipe)
    write_model(draft, model, new_layout(model, request.packing))


def _bskctl_options(checkpoint: Checkpoint, request: Request) -> list[str]:
    format: Format = request.packing.format
    size = "row" if format.group_size == -1 else format.group_size
    flags = {
        f"--dtype={format.dtype and type_name(format.dtype)}": format.dtype,
        f"--group-size={size}": size,
        "--zero-points": format.zero_points,
        "--2:4": format.two_of_four,
        "--prune": format.prune,
        "--sparse": format.sparse,
        "--dense": format.sparse is False,
        "--keep=lm_head": format != Format() and checkpoint.has_head_in_floats(),
        "--fuse": request.packing.fuse,
        "--mla": checkpoint.is_latent,
        "--shared": request.shared,
        "--trust-users": request.trust_users,
    }
    given = [flag for flag, is_set in flags.items() if is_set]
    return given + [f"--keep={pattern}" for pattern in request.packing.keep]


def _run_bskctl(draft: Model, checkpoint: Checkpoint, request: Request, record: bytes) -> None:
    """Its readers know the layouts of quantised and sparse checkpoints."""
    (program, environment), connection = find_program("bskctl"), draft.connection
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, files.SOURCE).write_bytes(record)
        options = [f"--device={connection.uuid}", f"--file={folder}/{files.SOURCE}"]
        options += _bskctl_options(checkpoint, request)
        if checkpoint.has_separate_experts():
            options.append("--stack-experts")
        outcome = subprocess.run(
            [program, "load", *options, "--", draft.name, checkpoint.config.parent],
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
    if outcome.returncode:
        message = outcome.stderr.strip() or f"bskctl ended with status {outcome.returncode}"
        raise Error(message + (", which is `format` here" if message.endswith("--dtype") else ""))


def _record(checkpoint: Checkpoint, request: Request) -> bytes:
    record = {"files": checkpoint.fingerprint(), "options": request.options()}
    return json.dumps(record, sort_keys=True).encode()


def _load(draft: Model, checkpoint: Checkpoint, request: Request, record: bytes) -> Model:
    """If the files change meanwhile, the record fits neither state, so nobody else trusts it."""
    if checkpoint.is_packed:
        _run_bskctl(draft, checkpoint, request, record)
    else:
        _pack_here(draft, checkpoint, request)
        draft.add_file(files.SOURCE, record)
    if _record(checkpoint, request) != record:
        raise RuntimeError(f"{request.source} changed while it was being loaded; try again")
    if not checkpoint.is_packed:
        draft.publish()
    return Model.open(draft.connection, draft.name, draft.info().version)


def is_anothers(connection: Connection, name: str) -> bool:
    """Another user could give anything a name that a script is going to choose for itself."""
    try:
        with contextlib.closing(Model.create(connection, name)) as draft:
            current = open_if_present(connection, name)
            return current is not None and current.info().owner != draft.info().owner
    except Error as error:
        if error.status != DENIED:
            raise
        return True


def ensure_loaded(connection: Connection, name: str | None, request: Request) -> tuple[Model, bool]:
    """A snapshot of the checkpoint as it is now, and whether this process had to load it."""
    checkpoint = Checkpoint(request.source, request.hub_options)
    if name is None:
        name = request.default_name()
        name += f"@{os.geteuid()}" if is_anothers(connection, name) else ""
    record = _record(checkpoint, request)
    if (current := open_if_present(connection, name)) and current.read(files.SOURCE) == record:
        return current, False
    draft = locked_draft(connection, name, request.shared, request.trust_users)
    with contextlib.closing(draft):
        current = open_if_present(connection, name)
        source = current and current.read(files.SOURCE)
        if current and source == record:
            return current, False
        if current and source is None:
            warnings.warn(
                f'"{name}" did not come from from_pretrained(), and is being replaced by '
                f"{request.source}; bsk.open_model() opens a model as it is",
                stacklevel=3,
            )
        return _load(draft, checkpoint, request, record), True
