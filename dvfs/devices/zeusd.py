"""Control without root, through the zeusd daemon (0.5) where a site runs it."""

import json
import os
import socket
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlencode

from dvfs.devices.base import (
    AMD,
    WRITE_NAMES,
    GpuInfo,
    UnsureWriteError,
    not_supported,
    pci_numbers,
)
from dvfs.errors import DvfsError

TIMEOUT_S = 10
DOMAINS = {"core_mhz": "gpu", "mem_mhz": "mem"}
REMEDIES: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "Try another axis or value; `dvfs doctor` lists them.",
    HTTPStatus.UNAUTHORIZED: "Put a valid token from the administrator in ZEUSD_TOKEN.",
    HTTPStatus.FORBIDDEN: "Ask the administrator for permission to control GPUs through it.",
    HTTPStatus.NOT_FOUND: "Ask the administrator to enable its control of GPUs.",
}


class Zeusd:
    def __init__(self, info: GpuInfo, path: str) -> None:
        self.info, self.path = info, path
        self.token = os.environ.get("ZEUSD_TOKEN", "").strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise DvfsError("ZEUSD_TOKEN holds characters that no token has. Copy it again.")
        try:
            found = json.loads(self._request("GET", "/discover", "list its GPUs"))
            # Its numbers are the host's, which need not be this job's.
            ids = {pci_numbers(gpu["pci_address"]): int(gpu["id"]) for gpu in found["gpus"]}
        except UnsureWriteError as error:
            raise DvfsError(str(error)) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DvfsError(
                f"What answers at {path} is not zeusd 0.5 or later. Check ZEUSD_SOCK_PATH, or ask "
                "the administrator to update it."
            ) from None
        if not (address := pci_numbers(info.pci_address)) or address not in ids:
            raise DvfsError(
                f"zeusd does not manage the {info.name} at {info.pci_address}. "
                "Choose another GPU, or ask the administrator."
            )
        if found.get("auth_required") and not self.token:
            raise DvfsError(f"zeusd wants a token. {REMEDIES[HTTPStatus.UNAUTHORIZED]}")
        self.id = ids[address]

    def _connect(self) -> HTTPConnection:
        connection = HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(TIMEOUT_S)
        try:
            connection.sock.connect(self.path)
        except OSError as error:
            connection.close()
            raise DvfsError(
                f"Cannot reach zeusd at {self.path}: {error.strerror or error}. Set "
                "ZEUSD_SOCK_PATH to its socket, or ask the administrator to run it for you."
            ) from None
        return connection

    def _request(self, method: str, target: str, purpose: str) -> bytes:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(self._connect()) as connection:
            try:
                connection.request(method, target, headers=headers)
                response = connection.getresponse()
                body = response.read()
            except (OSError, HTTPException) as error:
                raise UnsureWriteError(
                    f"zeusd gave no answer when asked to {purpose} ({error}). "
                    "Ask the administrator to check it."
                ) from None
        errors = _device_errors(body)
        if response.status == HTTPStatus.OK and not errors:
            return body
        said = " ".join((errors or body.decode(errors="replace")[:200] or response.reason).split())
        remedy = REMEDIES.get(response.status, "Ask the administrator to check it and the GPU.")
        raise DvfsError(f"zeusd refused to {purpose} ({response.status}: {said}). {remedy}")

    def _command(self, axis: str, value: float | str | None) -> tuple[str, dict[str, Any]]:
        if axis in DOMAINS and value is not None:
            limits = {"min_clock_mhz": int(value), "max_clock_mhz": int(value)}
            return f"set_{DOMAINS[axis]}_locked_clocks", limits
        if axis in DOMAINS:
            domain = "" if self.info.vendor == AMD else f"{DOMAINS[axis]}_"
            return f"reset_{domain}locked_clocks", {}
        if axis != "power_limit_w":
            raise DvfsError(f"zeusd cannot set the {WRITE_NAMES[axis]}. Run as root.")
        if not (limit_w := value or self.info.default_power_limit_w):
            raise not_supported(self.info, axis)
        return "set_power_limit", {"power_limit_mw": round(float(limit_w) * 1e3)}

    def write(self, axis: str, value: float | str | None) -> None:
        command, arguments = self._command(axis, value)
        # Without blocking, it would hide the driver's errors and how long a switch takes.
        query = urlencode({"gpu_ids": self.id, "block": "true"} | arguments)
        self._request("POST", f"/gpu/{command}?{query}", f"set the {WRITE_NAMES[axis]}")


def _device_errors(body: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        return "; ".join(json.loads(body)["errors"].values())
    return ""
