"""Control without root, and what `doctor` says about it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from standin.inside import find, zeusd  # noqa: F401
from standin.node import UNTOUCHED, wait_for, write_policy
from standin.sysfs import Sysfs
from standin.ways import install_sudo

from dvfs import DvfsError
from dvfs.cli import doctor, permission
from dvfs.devices.sudo import sudoers_line
from dvfs.guardian.client import refuse_if_uncontrollable
from dvfs.guardian.journal import Journal
from dvfs.guardian.keeper import Keeper, recover
from dvfs.settings import Setting

# ruff: noqa: F811

RUN = "run --app APP --policy policy.json --out out"


@pytest.fixture
def log(node, zeusd):
    """Both ways are on offer, and the driver refuses."""
    node.gpu.set(no_permission=1)
    write_policy({"compute": 900, "memory": 900})
    return install_sudo(node)


@pytest.mark.parametrize("way", ["sudo", "zeusd"])
def test_the_slower_switch_reaches_the_policy(node, log, way):
    node.gpu.set(switch_delay_s=0.05)
    words = f"--freqs 600,1000 --repeats 1 --control {way} -- --until out/summary.json"
    node.dvfs(f"sweep --app APP --out out {words}")
    assert json.loads(Path("out/policy.json").read_text())["switch"]["setter_s"] >= 0.05
    assert node.gpu.settings() == UNTOUCHED


def test_no_way_is_taken_silently(node, log, zeusd):
    assert "--control sudo or --control zeusd" in node.refuses(RUN)
    assert "Choose driver" in node.refuses(RUN, env={"DVFS_CONTROL": "root"})
    assert "ECC mode" in node.refuses("sweep --app APP --out out --ecc on,off --control sudo")
    assert not log.read_text() and not zeusd.requests


@pytest.mark.parametrize("way", ["sudo", "zeusd"])
def test_read_only_reaches_nobody(node, log, zeusd, way):
    for line in (RUN, "restore --force"):
        said = node.refuses(f"{line} --control {way}", env={"DVFS_READ_ONLY": "1"})
        assert "DVFS_READ_ONLY" in said
    assert not log.read_text() and not zeusd.requests


def test_restore_goes_the_way_that_the_run_went(node, log):
    node.start(f"{RUN} --control sudo")
    wait_for(lambda: node.gpu.kernels > 2 and node.gpu.core_lock_mhz)
    node.kill_everything()
    assert "restored the core clock" in node.dvfs("restore").said
    assert node.gpu.settings() == UNTOUCHED and log.read_text().endswith("-rgc\n")


def test_a_killed_guardians_last_sudo_does_not_land_after_the_restoring_one(node, log):
    write_policy({"compute": 600, "memory": 1200})
    command = node.start(f"{RUN} --control sudo -- --work 10")
    wait_for(lambda: node.gpu.kernels)
    guardian = node.pids()["guardian"]
    node.gpu.set(switch_delay_s=1)
    lines = log.read_text().count("\n")
    wait_for(lambda: log.read_text().count("\n") > lines)
    kernels = node.gpu.kernels
    wait_for(lambda: node.gpu.kernels > kernels)  # and by now it sleeps
    node.gpu.set(switch_delay_s=0)
    node.kill(guardian)
    wait_for(lambda: "guardian process was ended" in command.said)
    Path("stop").touch()
    command.finish()
    wait_for(node.is_quiet)
    assert node.gpu.settings() == UNTOUCHED


def test_another_way_restores_if_the_user_names_it_and_the_first_is_gone(node, log, find):
    node.env["DVFS_CONTROL"] = "sudo"
    with Keeper(find()[0]) as keeper:
        keeper.apply(Setting(900))
    Path("bin/sudoers").write_text("")
    node.env["DVFS_CONTROL"] = ""
    with pytest.raises(DvfsError, match=r"still changed.*sudoers line"):
        recover(find()[0])
    node.env["DVFS_CONTROL"] = "zeusd"
    recover(find()[0])
    assert node.gpu.settings() == UNTOUCHED


@pytest.mark.parametrize(
    ("knobs", "setting", "said"),
    [
        ({}, Setting(mem_mhz=800), "does not support setting the memory clock"),  # with status 0
        ({"limit_w": 312.5}, Setting(power_limit_w=200), "could not put back the limit of 312.5"),
    ],
)
def test_what_sudo_cannot_set(node, log, find, knobs, setting, said):
    node.gpu.set(**knobs)
    node.env["DVFS_CONTROL"] = "sudo"
    with Keeper(find()[0]) as keeper, pytest.raises(DvfsError, match=said):
        keeper.apply(setting)
    assert not node.gpu.writes and not Journal.read(node.gpu.uuid).originals


@pytest.mark.parametrize(
    ("status", "said"), [(200, "stand-in error"), (403, "permission"), (404, "enable")]
)
def test_zeusd_refuses(node, zeusd, find, status, said):
    zeusd.refusal, node.env["DVFS_CONTROL"] = status, "zeusd"
    with Keeper(find()[0]) as keeper, pytest.raises(DvfsError, match=said):
        keeper.apply(Setting(900))
    assert not Journal.read(node.gpu.uuid).originals


def test_a_write_with_no_answer_is_undone(node, zeusd, find):
    zeusd.hangs_up, node.env["DVFS_CONTROL"] = True, "zeusd"
    with Keeper(find()[0]) as keeper, pytest.raises(DvfsError, match="no answer"):
        keeper.apply(Setting(900))
    assert node.gpu.core_lock_mhz == 900
    recover(find()[0])
    assert node.gpu.settings() == UNTOUCHED


def test_zeusd_is_checked_before_the_launch(node, zeusd, find):
    zeusd.token, node.env["DVFS_CONTROL"] = "stand-in-token", "zeusd"
    for token, said in [("", "wants a token"), ("two\nlines", "Copy it again")]:
        node.env["ZEUSD_TOKEN"] = token
        with pytest.raises(DvfsError, match=said):
            refuse_if_uncontrollable(find()[0])
    node.env["ZEUSD_TOKEN"] = zeusd.token
    with Keeper(gpu := find()[0]) as keeper:
        keeper.apply(Setting(900))
    assert node.gpu.core_lock_mhz == 900
    assert zeusd.token not in Path(f"state/{node.gpu.uuid}.json").read_text()
    node.gpus = []
    with pytest.raises(DvfsError, match="does not manage"):
        refuse_if_uncontrollable(gpu)
    Path("zeusd.sock").unlink()
    with pytest.raises(DvfsError, match="Cannot reach zeusd"):
        refuse_if_uncontrollable(gpu)


@pytest.mark.parametrize("uid", [0, 65534, 54321], ids=["root", "named", "nameless"])
def test_visudo_accepts_the_line(monkeypatch, uid):
    if not (visudo := shutil.which("visudo")):
        pytest.skip("needs visudo")
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    Path("rule").write_text(sudoers_line() + "\n")
    subprocess.run([visudo, "-c", "-f", "rule"], check=True)  # which only reads that file


def test_the_line_never_names_a_program_that_others_can_replace(node, log, find):
    find()
    assert shutil.which("nvidia-smi") == str(Path("bin/nvidia-smi").absolute())
    Path("bin").chmod(0o777)
    assert " NOPASSWD: /usr/bin/nvidia-smi ^-i " in sudoers_line()


@pytest.fixture
def examine(find, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "WATCH_S", 0.05)

    def examine():
        find()
        assert doctor.doctor(None) == 0
        lines = capsys.readouterr().out.splitlines()
        return " ".join(" ".join(lines).split()), lines

    return examine


def test_doctor_tells_a_user_what_to_ask_for(node, log, zeusd, examine, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    text, lines = examine()
    assert lines[-1] == sudoers_line() and lines[-1].startswith("#54321 ALL=(root) NOPASSWD: /")
    assert "root only" in text and "--control sudo should work" in text and "has a socket" in text
    assert not zeusd.requests
    Path("bin/sudoers").write_text("")
    node.env["DVFS_CONTROL"] = "zeusd"
    text, _ = examine()
    assert "has no rule for you" in text and "manages this GPU" in text
    assert not log.read_text() and not zeusd.posts and not node.gpu.writes


def test_doctor_names_the_missing_capability(node, log, examine, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(permission, "CAP_SYS_ADMIN", 63)  # which nobody has
    assert "--cap-add SYS_ADMIN" in examine()[0]


def test_doctor_on_amd(node, log, examine):
    for die in node.with_gpus(2):
        die.become_amd(model="MI250X")
    node.gpu.set(level=2)
    text, _ = examine()
    assert text.count(f"one of two dies of {node.gpu.uuid}") == 2 and "'high'" in text
    assert "on; it cannot be changed" in text and "NOPASSWD" not in text


def test_doctor_lists_the_hosts_sensors_with_no_gpu(node):
    node.with_gpus(0)
    Sysfs("sys").rapl(sockets=1)
    counter = next(Path("sys").glob("**/intel-rapl:0:*/energy_uj"))
    counter.write_text("broken")
    text = " ".join(node.dvfs("doctor").out.split())
    assert "No GPU found" in text and "CPU rapl package-0" in text
    assert "memory not measured. " in text and "whole node not measured: " in text
