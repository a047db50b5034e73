"""The ranks of one node, as the one owner of the agent that they share."""

import socket
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvfs.link import Link, Message, readable


@dataclass
class Member:
    rank: int
    is_attached: bool  # an application, which reads its messages only as it ends
    is_running: bool = True


class Crew:
    """Each rank has a link, and a second one on which it asks for the GPUs to be restored."""

    def __init__(self, door: Path, session: Path, links: list[Link]) -> None:
        self.door, self.session, self.links = door, session, links
        self.listener = Link(socket.socket(socket.AF_UNIX))
        door.unlink(missing_ok=True)  # of an agent that was killed
        self.listener.connection.bind(str(door))
        self.listener.connection.listen(1024)
        self.members: dict[Link, Member] = {}
        self.inbox: deque[tuple[Message, Link | None]] = deque()
        self.asker: Link | None = None  # gets its answer once the loop has dealt with its message
        self.had_lead = False
        self.gpus: list[str] = []  # that may have been changed

    @property
    def is_open(self) -> bool:
        return bool(self.links or self.inbox)

    def send(self, **message: Any) -> None:
        first = min(self.members, key=lambda link: self.members[link].rank, default=None)
        if "gpu" in message:
            self.gpus.append(message["gpu"])
        if "gpu" in message or "finished" in message or "refused" in message:
            for link in self.members or self.links:
                link.send(**message)
        elif first and not self.members[first].is_attached:
            if self.members[first].rank == 0 or not message.keys() & {"need", "window"}:
                first.send(**message)
        else:
            tell_application(message)

    def receive(self, timeout_s: float | None = None) -> Message | None:
        if self.asker:
            for uuid in self.gpus if self.asker in self.members else ():
                self.asker.send(gpu=uuid)
            self.asker.send(ready=True, session=str(self.session))
            self.asker = None
        if not self.inbox:
            door = [self.listener] * self.listener.is_open
            for link in readable(door + self.links, timeout_s):
                self._hear(link)
        if not self.inbox:
            return None
        message, self.asker = self.inbox.popleft()
        return message

    def _hear(self, link: Link) -> None:
        if link is self.listener:
            if link.is_open:
                self.links.append(Link(link.connection.accept()[0]))
            return
        while link.is_open and (message := link.receive(0)):
            if "join" in message:
                if not self.listener.is_open:  # too late: it will start an agent of its own
                    link.close()
                    break
                self.members[link] = Member(message["rank"], message["attached"])
                self.had_lead |= message["rank"] == 0
            if "ended" in message:
                self._leave(link, message["status"], message["stays"])
            else:
                self.inbox.append((message, link if message.keys() & {"join", "restore"} else None))
        if not link.is_open:
            self._leave(link, None, False)
            self.members.pop(link, None)
            self.links.remove(link)
            link.close()

    def _leave(self, link: Link, status: int | None, stays: bool) -> None:
        """The last rank waits for the agent, which a scheduler would otherwise kill."""
        member = self.members.get(link)
        if member is None or not member.is_running:
            return
        member.is_running = False
        self.inbox.append(({"left": member.rank, "status": status}, None))
        if not any(each.is_running for each in self.members.values()):
            self.close_door()
            self.inbox.append(({"ended": True}, None))
        elif not stays:
            del self.members[link]
            link.send(finished=True)

    def close_door(self) -> None:
        if self.listener.is_open:
            self.door.unlink(missing_ok=True)
            self.listener.close()


def tell_application(message: Message) -> None:
    with suppress(OSError):  # nobody reads stderr any more
        if "fault" in message:
            print(f"dvfs: {message['fault']} The job goes on at the default.", file=sys.stderr)
        elif "unrestored" in message:
            print(f"dvfs: {message['unrestored']}", file=sys.stderr)
