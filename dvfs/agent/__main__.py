"""The agent process."""

import os
import resource
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvfs import privilege
from dvfs.agent.crew import Crew, tell_application
from dvfs.agent.door import hold_session
from dvfs.agent.feed import RingFeed
from dvfs.agent.job import Job
from dvfs.agent.loop import Loop, Owner
from dvfs.agent.node import Node, RealNode
from dvfs.devices.base import NoGpuError
from dvfs.errors import DvfsError
from dvfs.guardian.keeper import refuse_if_read_only
from dvfs.link import ENDINGS, Link, inherited_links, socket_pair
from dvfs.settings import DEFAULT
from dvfs.trace.writer import DIGEST


class Application(Link):
    """An owner that is busy with its own work and reads its messages only as it ends."""

    def send(self, **message: Any) -> None:
        tell_application(message)
        if "gpu" in message:
            super().send(**message)


def open_node(job: Job, session: Path, lifeline: Link) -> Node:
    feed = RingFeed(session)
    if job.device and job.device.startswith("sim:"):
        from dvfs.simulator.card import Card
        from dvfs.simulator.node import SimulatedNode

        return SimulatedNode(Card.from_spec(job.device), feed, job.launch)
    node = RealNode(feed, job, session, lifeline)
    if job.probe != DEFAULT:
        refuse_if_read_only()
    # A scheduler signals every process of the job. Restore, and record until the application ends.
    for number in ENDINGS:
        signal.signal(number, lambda *_: setattr(node, "was_signalled", True))
    return node


def serve_one(job: Job, session: Path, owner: Link, lifeline: Link) -> None:
    listener: Owner = Application(owner.connection) if job.attached else owner
    loop = Loop(job, open_node(job, session, lifeline), listener, lifeline.close)
    loop.prepare()
    owner.send(ready=True, session=str(session))
    loop.run()
    owner.send(finished=True)


def serve_crew(job: Job, session: Path, owner: Link, lifeline: Link) -> None:
    """One rank's end must not end the others' settings, so the agent holds the lifeline."""
    held, given = map(Link, socket_pair())
    node, crew = (
        open_node(job, session, given),
        Crew(Path(str(job.door)), session, [owner, lifeline]),
    )
    try:
        loop = Loop(job, node, crew, held.hang_up)
        loop.prepare()
        owner.send(listening=True)
        loop.run()
    finally:
        crew.close_door()
    if loop.folder is None:
        return crew.send(finished=True)
    from dvfs.cluster.digest import NodeRecord  # only now, since it needs NumPy

    NodeRecord(loop.folder).store_digest()
    crew.send(finished=True)
    while crew.had_lead and crew.is_open:  # the lead keeps a link until it exits
        crew.receive()
    launch = loop.folder.parent.parent
    if crew.had_lead and not _is_newer(launch.parent.parent / "summary.json", loop.folder / DIGEST):
        from dvfs.cli.finish import finish_without_lead

        with suppress(OSError):  # nobody reads stderr any more
            finish_without_lead(launch)


def _is_newer(path: Path, other: Path) -> bool:
    return path.exists() and path.stat().st_mtime_ns >= other.stat().st_mtime_ns


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the digest: the cores are the application's
    owner, lifeline = inherited_links()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # two for each thread
    start = owner.receive()
    if start is None or hold_session(start["session"]) is None:
        return
    if start["has_warden"]:
        privilege.take_over(lifeline)
    job, session = Job.from_json(start["job"]), Path(start["session"])
    serve: Callable[[Job, Path, Link, Link], None] = serve_crew if job.door else serve_one
    try:
        serve(job, session, owner, lifeline)
    except NoGpuError as error:
        hint = ' To try dvfs on a simulated one, pass device="sim:a100".' * bool(job.trace)
        owner.send(refused=f"{error}{hint}")
    except DvfsError as error:
        owner.send(refused=str(error))
    finally:
        shutil.rmtree(session, ignore_errors=True)


if __name__ == "__main__":
    main()
