"""Another user can neither read, feed, pre-create nor redirect the journal and the lock."""

import fcntl
import os
from pathlib import Path

import pytest
from standin.inside import find  # noqa: F401
from standin.node import UNTOUCHED, wait_for, write_policy

from dvfs import DvfsError
from dvfs.guardian.journal import Journal
from dvfs.guardian.keeper import Keeper, recover
from dvfs.settings import Setting

# ruff: noqa: F811

STRANGER = 54321
RUN = "run --app APP --policy policy.json --out out"


def folder(name, mode=0o700):
    Path(name).mkdir()
    Path(name).chmod(mode)
    return Path(name)


def give_away(path, uid=STRANGER):
    if os.geteuid():
        pytest.skip("only root can make another user's files")
    os.lchown(path, uid, STRANGER)


def link(name, target):
    Path(name).symlink_to(target)
    return name


SET_UPS = {
    "open to all": lambda: folder("tmp/state", 0o777),
    "sticky": lambda: folder("tmp/state", 0o1777),
    "open to a group": lambda: give_away(folder("tmp/state", 0o770), 0),
    "made by a stranger": lambda: give_away(folder("tmp/state", 0o755)),
    "a stranger's link": lambda: give_away(link("tmp/state", "../ours")),
    "in a stranger's folder": lambda: give_away("tmp"),
    "in an open folder": lambda: Path("tmp").chmod(0o777),
    "our link to an open folder": lambda: link("tmp/state", folder("open", 0o777).absolute()),
}


@pytest.fixture
def gpu(node, find):
    folder("tmp", 0o1777), folder("ours")
    node.env["DVFS_STATE_DIR"] = "tmp/state"
    return find()[0]


@pytest.mark.parametrize("name", SET_UPS)
def test_an_unsafe_folder_is_neither_written_nor_believed(node, gpu, name):
    SET_UPS[name]()
    before = set(Path().rglob("*"))
    with pytest.raises(DvfsError, match="another user could"):
        Keeper(gpu)
    if Path("tmp/state").exists():
        with pytest.raises(DvfsError, match="another user could"):
            recover(gpu)
    assert set(Path().rglob("*")) == before and not node.gpu.writes


@pytest.mark.parametrize("through_link", [False, True])
def test_what_it_makes_is_private_whatever_the_umask(gpu, through_link):
    if through_link:
        link("tmp/state", "../ours/./new")
    umask = os.umask(0)
    try:
        with Keeper(gpu) as keeper:
            keeper.apply(Setting(900))
    finally:
        os.umask(umask)
    made = [Path("tmp/state"), *Path("tmp/state").iterdir()]
    assert [path.stat().st_mode & 0o777 for path in made] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("suffix", ["lock", "json", "new"])
def test_a_link_in_the_folder_is_never_followed(gpu, suffix):
    Path("ours/precious").write_text("as it was")
    link(folder("tmp/state") / f"{gpu.info.uuid}.{suffix}", "../../ours/precious")
    try:
        with Keeper(gpu) as keeper:
            keeper.apply(Setting(900))
        assert suffix == "new"
    except DvfsError as error:
        assert "is a link" in str(error)
    assert Path("ours/precious").read_text() == "as it was"


def test_a_strangers_journal_is_not_believed(gpu):
    with Keeper(gpu) as keeper:
        keeper.apply(Setting(power_limit_w=200))
    give_away(f"tmp/state/{gpu.info.uuid}.json")
    with pytest.raises(DvfsError, match=f"belongs to user {STRANGER}"):
        Journal.read(gpu.info.uuid)


def test_a_users_folder_may_lie_in_a_projects_but_not_in_a_strangers_in_tmp(gpu, monkeypatch):
    give_away(folder("project", 0o2775))
    give_away(folder("tmp/planted", 0o755))
    for parent in ("project", "tmp/planted"):
        give_away(folder(f"{parent}/state"), 1234)
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    monkeypatch.setenv("DVFS_STATE_DIR", "project/state")
    assert not Journal.read(gpu.info.uuid).originals
    monkeypatch.setenv("DVFS_STATE_DIR", "tmp/planted/state")
    with pytest.raises(DvfsError, match="planted belongs to user"):
        Journal.read(gpu.info.uuid)


def test_a_loop_of_links(gpu):
    link("tmp/state", "state")
    with pytest.raises(DvfsError, match="symbolic links"):
        Keeper(gpu)


def test_two_users_do_not_both_take_a_gpu_and_a_stranger_cannot_block_it(node):
    (folder("dev") / "nvidia0").touch()
    write_policy({"compute": 900, "memory": 900})
    node.start("run --app APP --policy policy.json --out first")
    wait_for(lambda: node.gpu.kernels > 2 and node.gpu.core_lock_mhz)
    writes = node.gpu.writes
    assert "Another user's dvfs" in node.dvfs(RUN, 1, env={"DVFS_STATE_DIR": "theirs"}).said
    assert node.gpu.writes == writes
    node.kill_everything()
    with Path("dev/nvidia0").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        node.dvfs("restore")
        assert node.gpu.settings() == UNTOUCHED
        node.dvfs(f"{RUN} --force -- --steps 1")
    assert node.gpu.writes > writes + 1
