"""Stand-ins for control without root: `sudo` with `nvidia-smi`, and zeusd.

Both pass the `no_permission` knob by, as root would, and take `switch_delay_s` over each write.
"""

import json
import os
import socketserver
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from dvfs.devices.sudo import sudoers_line

HERE = Path(__file__).parent


def install_sudo(node, has_rule=True):
    """Returns the log of what it ran. It goes by the very line that `doctor` prints."""
    folder = node.home / "bin"
    folder.mkdir()
    for name, source in (("sudo", "sudo.py"), ("nvidia-smi", "nvidia_smi.py")):
        (folder / name).write_text(f"#!{sys.executable} -S\n{(HERE / source).read_text()}")
        (folder / name).chmod(0o755)
    (folder / "sudoers").write_text(sudoers_line() * has_rule)
    (folder / "log").touch()
    node.env["PATH"] = str(folder)  # and so never the real ones
    return folder / "log"


class Zeusd(socketserver.UnixStreamServer):
    """It numbers the GPUs backwards, as a job's numbers need not be the host's."""

    def __init__(self, node):
        self.node, self.posts, self.requests = node, [], 0
        self.token = self.refusal = None
        self.hangs_up = False
        # By a relative name, since a socket's path has to be short.
        super().__init__("zeusd.sock", _Handler)
        node.env["ZEUSD_SOCK_PATH"] = os.fspath(Path("zeusd.sock").absolute())
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, fields=None):
        body = b"" if fields is None else json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(BrokenPipeError):  # a test has killed the client
            self.wfile.write(body)

    def do_GET(self):
        self.server.requests += 1
        if self.path != "/discover":
            return self.reply(404)
        gpus = [
            {"id": number, "pci_address": f"0000:{7 + gpu.index:02X}:00.0"}
            for number, gpu in enumerate(reversed(self.server.node.gpus))
        ]
        self.reply(200, {"gpus": gpus, "cpus": [], "auth_required": bool(self.server.token)})

    def do_POST(self):
        server, target = self.server, urlsplit(self.path)
        query, command = dict(parse_qsl(target.query)), target.path.removeprefix("/gpu/")
        server.requests += 1
        server.posts.append(command)
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.reply(401)
        if server.refusal:
            return self.reply(server.refusal, {"errors": {query["gpu_ids"]: "stand-in error"}})
        gpu = server.node.gpus[::-1][int(query.pop("gpu_ids"))]
        knobs = _knobs(gpu, command, query) if query.pop("block") == "true" else None
        if knobs is None:
            return self.reply(400, {"errors": {"0": "not supported"}})
        time.sleep(gpu.switch_delay_s)
        for name, value in (knobs | {"writes": gpu.writes + 1}).items():
            gpu.request(name, value)
        if server.hangs_up:
            server.hangs_up = False
        else:
            self.reply(200)


def _knobs(gpu, command, query):
    """What the command sets, or None if this GPU has no such command."""
    domain = "mem" if "_mem_" in command else "core"
    if command in ("set_gpu_locked_clocks", "set_mem_locked_clocks"):
        low_mhz, high_mhz = int(query["min_clock_mhz"]), int(query["max_clock_mhz"])
        manual = {"level": 3, f"{domain}_floor_mhz": low_mhz} if gpu.rocm else {}
        return {f"{domain}_lock_mhz": high_mhz} | manual
    if command in ("reset_gpu_locked_clocks", "reset_mem_locked_clocks") and not gpu.rocm:
        return {f"{domain}_lock_mhz": 0}
    if command == "reset_locked_clocks":
        limits = ("core_lock_mhz", "mem_lock_mhz", "core_floor_mhz", "mem_floor_mhz")
        return dict.fromkeys(("level", *limits), 0)
    if command == "set_power_limit":
        return {"limit_w": int(query["power_limit_mw"]) / 1e3}
    return None
