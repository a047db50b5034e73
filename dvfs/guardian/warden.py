"""The warden process: all that root does for a command that has become the invoking user.

It trusts no request. None names a file to write, a program, or a variable.
"""

import json
import os
import signal
import socket
import threading
from contextlib import suppress

from dvfs.devices.base import Gpu
from dvfs.devices.host import find_host
from dvfs.devices.host.sysfs import FileSensor, open_sensor
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.client import DYING_S, LAST_WRITE_S, set_pending_ecc
from dvfs.guardian.keeper import recover
from dvfs.link import ENDINGS, Message, inherited_links, spawn
from dvfs.privilege import receive, send

_drivers = threading.Lock()  # their libraries start up in one thread at a time


def _gpu(uuid: object) -> Gpu:
    with _drivers:
        return visible_gpus(str(uuid))[0]


def _guard(uuid: object, asker: socket.socket, lifeline: socket.socket) -> None:
    """Only a guardian's parent learns that it was killed, and only root can then restore."""
    process, link = spawn("dvfs.guardian", lifeline)
    lifeline.close()
    send(asker, {}, [link.fileno()])
    link.close()
    gpu = _gpu(uuid)  # now, and not while the agent waits for us
    was_killed = process.wait() < 0
    recover(gpu, LAST_WRITE_S if was_killed else 0)


def _lend_sensor(path: object, asker: socket.socket) -> None:
    sensors = (each for each in find_host().sensors if isinstance(each, FileSensor))
    found = next((sensor.path for sensor in sensors if str(sensor.path) == path), None)
    if found is None:
        raise DvfsError("That is no sensor that root can read.")
    with os.fdopen(open_sensor(found), "rb") as file:
        send(asker, {}, [file.fileno()])


def _serve(request: Message, sockets: list[socket.socket], may_set_ecc: bool) -> None:
    match request, sockets:
        case {"guard": uuid}, [asker, lifeline]:
            _guard(uuid, asker, lifeline)
        case {"recover": uuid}, [_]:
            recover(_gpu(uuid), DYING_S)
        case {"sensor": path}, [asker]:
            _lend_sensor(path, asker)
        case {"ecc": bool(enabled), "uuid": uuid}, [_] if may_set_ecc:
            gpu = _gpu(uuid)
            set_pending_ecc(gpu, enabled, bool(gpu.info.ecc))  # unless the journal has an original
        case _:
            raise DvfsError("Root's part of dvfs does not do that.")


def _answer(data: bytes, sockets: list[socket.socket], may_set_ecc: bool) -> None:
    try:
        _serve(json.loads(data), sockets, may_set_ecc)
        send(sockets[0], {})
    except (DvfsError, OSError, ValueError) as error:
        send(sockets[0], {"error": str(error)})
    finally:
        for each in sockets:
            each.close()


def main() -> None:
    """Until the command and its agents have all gone, and their guardians too."""
    for number in ENDINGS:
        signal.signal(number, lambda *_: None)  # a scheduler signals all, and restoring needs us
    parent, line = inherited_links()
    rights = parent.receive()  # sent while the command was still root
    parent.close()
    while rights and (packet := receive(line.connection))[0]:
        data, files = packet
        with suppress(OSError):  # not sockets
            if sockets := [socket.socket(fileno=file) for file in files]:
                threading.Thread(target=_answer, args=(data, sockets, rights["ecc"])).start()


if __name__ == "__main__":
    main()
