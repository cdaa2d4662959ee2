"""Where a gateway keeps its state."""

from __future__ import annotations

import os

PERSONAL_HOME, SHARED_HOME = "~/.local/state/grid-gateway", "/var/lib/grid-gateway"
SHARED_CONFIG = "/etc/grid-gateway/config"
SHARED_MARK, SERVER_FOLDER = "shared", "server"


def home() -> str:
    """$GW_HOME. Without it: the host's shared service, unless there is none or the user has a queue."""
    folder = os.path.abspath(os.path.expanduser(os.environ.get("GW_HOME") or PERSONAL_HOME))
    if not os.environ.get("GW_HOME") and is_shared(SHARED_HOME) and not os.path.exists(f"{folder}/queue.db"):
        return SHARED_HOME
    return folder


def is_shared(folder: str) -> bool:
    """True for a shared service's folder, and for those that it gives its stewards."""
    if os.path.lexists(os.path.join(folder, SHARED_MARK)):
        return True
    # Also before its first start, or its admin's `gw` would start a personal gateway and keep talking to that.
    return folder == SHARED_HOME and os.path.exists(SHARED_CONFIG)
