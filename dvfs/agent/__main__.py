"""The agent process."""

import resource
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from dvfs.agent.feed import RingFeed
from dvfs.agent.job import Job
from dvfs.agent.loop import Loop
from dvfs.agent.node import Node, RealNode
from dvfs.devices.base import NoGpuError
from dvfs.errors import DvfsError
from dvfs.guardian.keeper import refuse_if_read_only
from dvfs.link import Link, inherited_links
from dvfs.settings import DEFAULT


class Application(Link):
    """An owner that is busy with its own work and reads its messages only as it ends."""

    def send(self, **message: Any) -> None:
        if "fault" in message:
            print(f"dvfs: {message['fault']} The job goes on at the default.", file=sys.stderr)
        elif "unrestored" in message:
            print(f"dvfs: {message['unrestored']}", file=sys.stderr)
        elif "gpu" in message:
            super().send(**message)


def open_node(job: Job, session: Path, lifeline: Link) -> Node:
    feed = RingFeed(session)
    if job.device and job.device.startswith("sim:"):
        from dvfs.simulator.card import Card
        from dvfs.simulator.node import SimulatedNode

        return SimulatedNode(Card.from_spec(job.device), feed, job.launch)
    node = RealNode(feed, job.device, lifeline, job.own_processes, job.force)
    if job.probe != DEFAULT:
        refuse_if_read_only()
    # A scheduler signals every process of the job. Restore, and record until the application ends.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(node, "was_signalled", True))
    return node


def main() -> None:
    owner, lifeline = inherited_links()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # two for each thread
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
    except NoGpuError as error:
        hint = ' To try dvfs on a simulated one, pass device="sim:a100".' * bool(job.trace)
        owner.send(refused=f"{error}{hint}")
    except DvfsError as error:
        owner.send(refused=str(error))
    finally:
        shutil.rmtree(session, ignore_errors=True)


if __name__ == "__main__":
    main()
