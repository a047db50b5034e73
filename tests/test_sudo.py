"""Under sudo, only the guardian and its warden stay root."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from standin.as_sudo import closed_folders
from standin.node import (
    APP,
    HERE,
    UNTOUCHED,
    Node,
    Process,
    read_summary,
    wait_for,
    write_policy,
    write_script,
)

from dvfs.privilege import SYSTEM_PATH

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
RUN = "run --app APP --policy policy.json --out out"


@pytest.fixture
def user():
    return pwd.getpwnam("nobody")


@pytest.fixture
def node(standin_libraries, user, monkeypatch):
    """The working folder is the user's, and the one above it root's."""
    if closed_folders() and subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("only root can read this Python")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        home, work = Path(name), Path(name, "work")
        home.chmod(0o755)
        work.mkdir()
        os.chown(work, user.pw_uid, user.pw_gid)
        monkeypatch.chdir(work)
        (home / "lib").mkdir()
        for library in standin_libraries.glob("*.so*"):
            shutil.copy(library, home / "lib")
        node = Node(home / "lib", home)
        node.state.chmod(0o666)
        node.allow_writes()
        del node.env["PYTHONPYCACHEPREFIX"]
        node.env |= {"SUDO_UID": str(user.pw_uid), "SUDO_GID": str(user.pw_gid)}
        node.env |= {"SUDO_USER": user.pw_name, "HOME": "/root", "USER": "root", "LOGNAME": "root"}
        node.env |= {"DVFS_SYSFS": str(home / "sys"), "XDG_CACHE_HOME": str(work / "cache")}
        node.env |= {"PATH": f"{work}:/usr/sbin:/usr/bin:/sbin:/bin"}

        def python(*words, env=None):
            cover = ["unshare", "--mount", sys.executable, HERE / "as_sudo.py"]
            words = [*(cover if closed_folders() else [sys.executable]), *words]
            log = home / f"log-{next(node.numbers)}"
            node.started.append(Process(words, node.env | (env or {}), log))
            return node.started[-1]

        node.python = python
        write_policy({"compute": 900, "memory": 900})
        yield node
        node.kill_everything()


def pid_of(node, word):
    return next(pid for pid, words, _ in node._processes() if word in words[1:4])


def uids_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return set(map(int, status.partition("\nUid:")[2].partition("\n")[0].split()))


def locked(node):
    command = node.start(RUN)
    wait_for(lambda: (node.gpu.kernels > 2 and node.gpu.core_lock_mhz) or command.poll())
    assert command.poll() is None, command.said
    return command


def test_the_application_and_the_results_are_the_users(node, user):
    zone = node.home / "sys/class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    (zone / "name").write_text("package-0\n")
    (zone / "energy_uj").write_text("1000000\n")
    (zone / "energy_uj").chmod(0o400)
    write_script("""
        import json, os, dvfs
        from standin.gpu import own_gpu

        print(json.dumps({
            "ids": [os.getresuid(), os.getresgid(), os.getgroups()],
            "env": dict(os.environ),
            "files": os.listdir("/proc/self/fd"),
        }), flush=True)
        while not os.path.exists("stop"):
            with dvfs.region("compute"):
                own_gpu().run("compute")
    """)
    command = node.start(RUN.replace("APP", "script.py"))
    wait_for(lambda: (node.gpu.kernels > 2 and node.gpu.core_lock_mhz) or command.poll())
    guardian = pid_of(node, "dvfs.guardian")
    assert uids_of(guardian) == {0}
    assert f"\0PATH={SYSTEM_PATH}\0" in "\0" + Path(f"/proc/{guardian}/environ").read_text()
    assert uids_of(pid_of(node, "dvfs.agent")) == uids_of(command.pid) == {user.pw_uid}
    for joules in range(2, 10):
        with (zone / "energy_uj").open("r+") as counter:
            counter.write(f"{joules}000000\n")
        kernels = node.gpu.kernels
        wait_for(lambda: node.gpu.kernels > kernels + 2)  # noqa: B023
    Path("stop").touch()
    seen = command.finish().report
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    assert seen["ids"] == [[user.pw_uid] * 3, [user.pw_gid] * 3, groups]
    names = [seen["env"].get(name) for name in ("HOME", "USER", "LOGNAME", "SUDO_UID")]
    assert names == [user.pw_dir, user.pw_name, user.pw_name, None]
    assert seen["env"]["PATH"] == node.env["PATH"]
    assert len(seen["files"]) == 4  # the standard three and the listing: nothing of root's
    made = [Path("out"), *Path("out").rglob("*"), *Path("cache").rglob("*")]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in made} == {user[2:4]}
    assert read_summary()["job"]["energy_j"]["cpu"] == pytest.approx(8, rel=0.3)
    assert (node.home / "state").stat().st_uid == 0 and node.gpu.settings() == UNTOUCHED
    wait_for(node.is_quiet)


def test_no_path_is_opened_with_roots_rights(node):
    closed = node.home / "closed"
    closed.mkdir(mode=0o700)
    write_policy({"secret": "secret"}, closed / "policy.json")
    (closed / "empty").mkdir()
    Path("link").symlink_to(closed)
    for line in (
        "measure --app APP --out link/empty",
        "run --app APP --policy link/policy.json",
        "sweep --resume link",
        "plan link/policy.json",
        "report link",
    ):
        said = node.dvfs(line, None).said
        assert ("Permission denied" in said or "not readable" in said) and "secret" not in said
    assert len(list(closed.rglob("*"))) == 2 and not node.gpu.kernels


@pytest.mark.parametrize(
    "victims", [["guardian"], ["agent", "guardian"], ["command", "agent", "guardian"], ["warden"]]
)
def test_roots_journal_still_restores(node, victims):
    command = locked(node)
    pids = {name: pid_of(node, f"dvfs.{name}") for name in ("agent", "guardian")}
    pids |= {"command": command.pid, "warden": pid_of(node, "dvfs.guardian.warden")}
    node.kill(*(pids[name] for name in victims))
    if victims != ["warden"]:
        wait_for(lambda: node.gpu.settings() == UNTOUCHED)
    Path("stop").touch()
    command.finish(None)
    wait_for(node.is_quiet)
    assert node.gpu.settings() == UNTOUCHED and not list((node.home / "state").glob("*.json"))


def test_restore_stays_root(node):
    locked(node)
    node.kill_everything()
    assert "restored the core clock" in node.dvfs("restore").said
    assert node.gpu.settings() == UNTOUCHED


ASK = """
    import socket, sys
    from dvfs import DvfsError, privilege
    from dvfs.link import Link

    def ask(**request):
        try:
            return privilege.Request(**request).answer()
        except DvfsError as error:
            return error

    privilege.leave_root(sys.argv[2:])
    uuid = sys.argv[1]
    print(ask(ecc=False, uuid=uuid), ask(sensor="../secret"), ask(run="id"), sep="\\n")
    for probe in ([1, None, None], ["900", None, None], {"ecc": 0}):
        ours, theirs = socket.socketpair()
        request = privilege.Request(theirs.fileno(), guard=uuid)
        guardian = Link(socket.socket(fileno=request.answer(is_last=False)[0]))
        guardian.send(uuid=uuid, probe=probe, busy=False, force=False, way=None)
        print(guardian.receive()["error"])
        request.answer()
"""


def test_the_warden_does_nothing_but_set_clocks_and_lend_sensors(node):
    (node.home / "secret").touch(mode=0o600)
    said = node.python(write_script(ASK), node.gpu.uuid, "run", "--", "--ecc").finish().out
    causes = ["does not do", "no sensor", "does not do", *["not supported"] * 2, "no setting"]
    assert all(cause in line for cause, line in zip(causes, said.splitlines(), strict=True))
    assert not node.gpu.writes


def test_an_ecc_change_goes_into_roots_journal(node):
    line = "sweep --app APP --freqs 900 --repeats 1 --ecc on,off --yes --out out -- --steps 40"
    assert "ECC off is pending" in node.dvfs(line).said and node.gpu.ecc_pending == 0
    node.dvfs("restore")
    assert node.gpu.settings() == UNTOUCHED


def test_an_application_that_is_root_by_choice_stays_root(node):
    command = node.python(APP, "--policy", "policy.json")
    wait_for(lambda: node.gpu.core_lock_mhz)
    assert uids_of(command.pid) == uids_of(pid_of(node, "dvfs.agent")) == {0}
    wait_for(lambda: node.gpu.kernels)
    Path("stop").touch()
    assert json.loads(command.finish().out)["applied"] and node.gpu.settings() == UNTOUCHED
