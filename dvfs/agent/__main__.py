"""The agent process."""

import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from dvfs.agent.feed import RingFeed
from dvfs.agent.job import Job
from dvfs.agent.loop import Loop
from dvfs.agent.node import Node, RealNode
from dvfs.errors import DvfsError
from dvfs.link import Link, inherited_links


class Application(Link):
    """An owner that is busy with its own work and reads no messages."""

    def send(self, **message: Any) -> None:
        if "fault" in message:
            print(f"dvfs: {message['fault']} The job goes on at the default.", file=sys.stderr)


def open_node(job: Job, session: Path, lifeline: Link) -> Node:
    feed = RingFeed(session)
    if job.device and job.device.startswith("sim:"):
        from dvfs.simulator.card import Card
        from dvfs.simulator.node import SimulatedNode

        return SimulatedNode(Card.from_spec(job.device), feed, job.launch)
    node = RealNode(feed, job.device, lifeline, job.own_processes, job.force)
    # A scheduler signals every process of the job. Restore, and record until the application ends.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(node, "revoked", True))
    return node


def main() -> None:
    owner, lifeline = inherited_links()
    start = owner.receive()
    if start is None:
        return
    job, session = Job.from_json(start["job"]), Path(start["session"])
    try:
        listener = Application(owner.connection) if job.attached else owner
        loop = Loop(job, open_node(job, session, lifeline), listener, lifeline.close)
        loop.prepare()
        owner.send(ready=True)
        loop.run()
        owner.send(finished=True)
    except DvfsError as error:
        owner.send(refused=str(error))
    finally:
        shutil.rmtree(session, ignore_errors=True)


if __name__ == "__main__":
    main()
