"""The short form of standin/faults.py, and what its long form has found."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from standin.faults import Fault, check, draw, strike
from standin.node import wait_for

from dvfs.agent.door import new_session, private_folder

FOUND = [  # each left the other rank waiting in MPI_Init
    Fault("run", 2, "application", "SIGKILL", "start", 0.0, 1),
    Fault("run", 2, "agent", "SIGKILL", "start", 0.0, 0),
]


@pytest.mark.parametrize("fault", [*map(draw, range(2, 6)), *FOUND], ids=lambda f: "-".join(f[2:5]))
def test_a_kill_leaves_the_gpu_restored_and_the_folder_readable(node, fault):
    strike(node, fault)
    check(node)


def test_a_ranks_application_ends_with_its_command(node):
    command = node.start("measure --app APP", env={"PMI_RANK": "1", "PMI_SIZE": "2"})
    wait_for(lambda: node.gpu.kernels)
    command.kill()
    wait_for(lambda: "app" not in node.pids())
    assert not command.out


def test_the_next_run_removes_dead_sessions_and_no_others(node):
    command = node.start("measure --app APP --out killed")
    wait_for(lambda: node.gpu.kernels)
    pids = node.pids()
    variables = Path(f"/proc/{pids['app']}/environ").read_text().split("\0")
    dead = Path(dict(each.partition("=")[::2] for each in variables)["DVFS_SESSION"])
    assert dead.parent == private_folder() and dead.exists()
    node.kill(command.pid, pids["agent"], pids["app"])
    live, hold = new_session()
    node.dvfs("measure --app APP -- --steps 1")
    assert not dead.exists()
    Path(live).rmdir()
    os.close(hold)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_folder_never_exists_without_its_run(ranks):
    script = f"""if True:
        import os, sys
        from pathlib import Path
        from dvfs.cluster.placement import Placement
        from dvfs.cluster.shared_folder import SharedFolder
        from dvfs.trace.folder import ResultFolder, Run

        def look(event, _):
            if event in ("os.mkdir", "open", "os.rename") and os.path.exists("out"):
                assert os.path.getsize("out/run.json")

        run = Run("run", [])
        sys.addaudithook(look)
        if {ranks} == 1:
            ResultFolder.create(Path("out"), run)
        else:
            SharedFolder.join(Path("out"), run, Placement(1, 2, 2, ("a",)))
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [path.name for path in Path().iterdir()] == ["out"]
