"""Chooses between direct mode and serving."""

import os

_SETTINGS = {"": None, "0": False, "1": True}


def asked_for(direct: bool | None) -> bool | None:
    """The argument, or else $BSK_DIRECT. None if neither says."""
    if direct is not None:
        if direct not in (False, True):
            raise TypeError(f"direct is True, False or None, not {direct!r}")
        return bool(direct)
    setting = os.environ.get("BSK_DIRECT", "")
    if setting not in _SETTINGS:
        raise ValueError(f"BSK_DIRECT is 0 or 1, not {setting!r}")
    return _SETTINGS[setting]


def without_weight(direct: bool | None) -> bool | None:
    """For a call that has no weight. Only its argument can keep its chain from running direct."""
    return asked_for(direct) or (None if direct is None else False)
