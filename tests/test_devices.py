"""One suite for every device and every way of control, and then what is one vendor's own."""

import statistics
import time
from pathlib import Path

import pytest
from standin.gpu import KERNELS
from standin.inside import find, zeusd  # noqa: F401
from standin.node import UNTOUCHED, wait_for
from standin.ways import install_sudo

from dvfs import DvfsError
from dvfs.devices.base import Channel, NoGpuError
from dvfs.devices.select import find_gpu, order_is_known, shown_by, visible_gpus
from dvfs.guardian.journal import Journal
from dvfs.guardian.keeper import Keeper, recover
from dvfs.settings import DEFAULT, Setting

# ruff: noqa: F811

DEVICES = [
    *(f"NVIDIA {way}" for way in ("driver", "sudo", "zeusd")),
    *(f"{amd} driver" for amd in ("610 MI210", "620 MI250X", "700 MI300A", "1000 MI210")),
    "700 MI210 zeusd",
]
FOUND = (0, 0, 350, 1)
AUTO, HIGH, MANUAL = 0, 2, 3


def amd_node(node, count=1, rocm=700, model="MI210"):
    for each in node.with_gpus(count):
        each.become_amd(rocm, model)
    return node.gpus


@pytest.fixture(params=DEVICES)
def gpu(request, node, find):
    """The first of two. Where the way is not the driver, the driver refuses us."""
    *kind, way = request.param.split()
    node.with_gpus(2) if kind == ["NVIDIA"] else amd_node(node, 2, int(kind[0]), kind[1])
    node.gpu.set(mem_switches=1, limit_w=350, no_permission=way != "driver")
    node.env["DVFS_CONTROL"] = way
    if way == "sudo":
        install_sudo(node)
    elif way == "zeusd":
        request.getfixturevalue("zeusd")
    yield find()[0]
    assert not node.gpus[1].writes


def test_it_describes_itself_and_reads_in_our_units(node, gpu):
    info, dies = gpu.info, node.gpus[: 1 + bool(gpu.info.card)]
    assert (info.uuid, info.pci_address, info.ecc) == (node.gpu.uuid, "0000:07:00.0", True)
    assert (info.core_mhz[0], info.core_mhz[-1], info.mem_mhz) == (300, 1500, (800, 1600))
    assert 900 in info.core_mhz and info.mem_switches and not info.partitioned
    assert (info.power_range_w, info.power_limit_w) == ((100, 400), 350)
    assert info.includes_cpu == ("MI300A" in info.name)
    assert visible_gpus(info.uuid)[0].info == info
    assert gpu.read(Channel.ENERGY_J) == pytest.approx(5e4 * len(dies), rel=0.01)
    wait_for(lambda: gpu.read(Channel.POWER_W) == pytest.approx(50 * len(dies), abs=3))
    clocks = (Channel.CORE_MHZ, Channel.MEM_MHZ, Channel.TEMPERATURE_C, Channel.THROTTLED)
    assert [gpu.read(channel) for channel in clocks] == [1500, 1600, 50, 0]
    assert gpu.read(Channel.FLOP_SHARE) is gpu.foreign_lock_mhz() is None
    assert gpu.compute_pids() == []
    node.gpu.set(processes=2, first_pid=41, last_pid=42, limit_w=150)
    node.gpu.launch(KERNELS["compute"], 1000)
    assert gpu.compute_pids() == [41, 42] and gpu.read(Channel.THROTTLED) == 1
    assert not node.gpu.writes


def test_each_axis_is_set_and_let_go_without_the_others(node, gpu):
    with Keeper(gpu) as keeper:
        for core, mem, watts in [
            (600, 800, 250),
            (1200, 800, None),  # above the present maximum
            (900, None, None),
            (None, 800, None),
            (900, 1600, None),
        ]:
            keeper.apply(Setting(core, mem, watts))
            assert node.gpu.settings() == (core or 0, mem or 0, watts or 350, 1)
        wait_for(lambda: gpu.read(Channel.CORE_MHZ) == 900)
        assert node.gpu.core_floor_mhz == (900 if node.gpu.rocm else 0)
        keeper.apply(DEFAULT)
    assert (node.gpu.settings(), node.gpu.level) == (FOUND, AUTO)


def test_the_journal_is_enough_to_restore(node, gpu, find):
    with Keeper(gpu) as keeper:
        keeper.apply(Setting(900, 800, 250))
    node.env["DVFS_CONTROL"] = node.env["ZEUSD_SOCK_PATH"] = ""
    recover(find()[0])
    assert (node.gpu.settings(), node.gpu.level) == (FOUND, AUTO)
    assert not list(Path("state").glob("*.json"))


def test_reset_needs_no_journal(node, gpu):
    node.gpu.set(core_lock_mhz=900, mem_lock_mhz=800, level=MANUAL * bool(node.gpu.rocm))
    with Keeper(gpu) as keeper:
        keeper.reset()
    assert (node.gpu.settings(), node.gpu.level) == (UNTOUCHED, AUTO)


def test_read_only_stops_every_write(node, gpu, monkeypatch):
    with Keeper(gpu) as keeper:
        keeper.apply(Setting(900))
        writes = node.gpu.writes
        monkeypatch.setenv("DVFS_READ_ONLY", "1")
        for write in (
            lambda: keeper.apply(Setting(600)),
            lambda: keeper.apply(Setting(900, 800)),
            lambda: keeper.set_pending_ecc(False, True),
            keeper.restore,
            keeper.reset,
        ):
            with pytest.raises(DvfsError, match="DVFS_READ_ONLY"):
                write()
    assert (node.gpu.writes, node.gpu.core_lock_mhz) == (writes, 900)


@pytest.mark.parametrize("is_amd", [False, True])
def test_no_permission_names_the_other_ways(node, find, is_amd):
    if is_amd:
        amd_node(node)
    node.gpu.set(no_permission=1)
    with Keeper(find()[0]) as keeper, pytest.raises(DvfsError, match="--control zeusd") as refusal:
        keeper.apply(Setting(900))
    assert ("--control sudo" in str(refusal.value)) != is_amd
    assert not Journal.read(node.gpu.uuid).originals


def test_gpm_gives_both_shares_from_one_sample(node, find):
    node.gpu.set(gpm=1)
    (gpu,) = find()

    def shares():
        return [gpu.read(Channel.FLOP_SHARE), gpu.read(Channel.BANDWIDTH_SHARE)]

    node.gpu.launch(KERNELS["extra"]._replace(mem_share=0.3), 1000)
    assert shares() == [None, None]
    time.sleep(0.12)
    assert shares() == pytest.approx([0.5, 0.3]) and node.gpu.gpm_samples == 2
    node.gpu.set(gpm=0)
    time.sleep(0.12)
    assert shares() == [None, None]


def test_gh200_reads_its_whole_module(node, find):
    node.gpu.set(gh200=1)
    (gpu,) = find()
    assert gpu.info.includes_cpu and gpu.read(Channel.POWER_W) == pytest.approx(50, abs=1)


def test_a_sound_amd_counter_is_kept(node, find):
    amd_node(node)
    (gpu,) = find()
    gpu.read(Channel.ENERGY_J)
    time.sleep(0.5)
    node.gpu.set(counter_j=node.gpu.counter_j + 1000)  # which integrated power would not show
    assert gpu.read(Channel.ENERGY_J) == pytest.approx(node.gpu.counter_j, abs=20)


@pytest.mark.parametrize("knobs", [{"counter_frozen": 1}, {"counter_rate": 0.8}], ids=str)
def test_a_bad_amd_counter_is_dropped_and_never_shows(node, find, knobs):
    amd_node(node)[0].set(**knobs)
    (gpu,) = find()
    start_j, true_start_j, seen = gpu.read(Channel.ENERGY_J), node.gpu.joules, []
    while (energy_j := gpu.read(Channel.ENERGY_J)) is not None:
        seen.append((energy_j - start_j) / (node.gpu.joules - true_start_j + 1e-9))
        time.sleep(0.01)
    assert statistics.median(seen) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rocm", [620, 700])
def test_both_dies_of_an_mi250x_read_their_card(node, find, rocm):
    dies = amd_node(node, 4, rocm, "MI250X")
    dies[3].launch(KERNELS["compute"], 1000)
    gpus = find()
    assert [gpu.info.card for gpu in gpus] == [dies[n].uuid for n in (0, 0, 2, 2)]
    time.sleep(0.03)
    assert [gpu.read(Channel.POWER_W) for gpu in gpus] == pytest.approx([100, 100, 350, 350], abs=3)
    assert gpus[3].read(Channel.ENERGY_J) == pytest.approx(1e5, rel=0.01)
    assert not gpus[3].info.choices("power_limit_w")


def test_a_second_die_never_reads_another_card(node, find):
    dies = amd_node(node, 4, model="MI250X")
    dies[0].set(hidden=1)
    lone, first, second = find()
    assert lone.read(Channel.ENERGY_J) is lone.read(Channel.POWER_W) is None
    assert lone.info.card != first.info.card == second.info.card == dies[2].uuid


def test_the_sites_performance_level_comes_back(node, find):
    amd_node(node)[0].set(level=HIGH)
    with Keeper(find()[0]) as keeper:
        keeper.apply(Setting(900, 800))
        keeper.apply(DEFAULT)
        assert (node.gpu.settings(), node.gpu.level) == (UNTOUCHED, HIGH)
        keeper.apply(Setting(900))
    recover(find()[0])
    assert (node.gpu.settings(), node.gpu.level) == (UNTOUCHED, HIGH)


def test_a_lock_that_fails_halfway_is_undone(node, find):
    amd_node(node)[0].set(fail_write=2)
    with Keeper(find()[0]) as keeper:
        with pytest.raises(DvfsError, match="amd-smi"):
            keeper.apply(Setting(900))
        assert node.gpu.level == MANUAL
        keeper.restore()
    assert (node.gpu.core_floor_mhz, node.gpu.level) == (0, AUTO)


@pytest.mark.parametrize(
    ("env", "shown"),
    [
        ({}, [2, 0, 1]),
        ({"ROCR": "2,0"}, [1, 2]),
        ({"ROCR": "GPU-1000aaaabbbbcccc,1"}, [1, 0]),
        ({"ROCR": "2,0", "HIP": "1"}, [2]),
        ({"CUDA": "1,7,0"}, [0]),
        ({"HIP": "0", "CUDA": "1"}, [2]),
        ({"ROCR": "1", "HIP": "1"}, []),
    ],
    ids=str,
)
def test_amds_variables_count_in_hips_order(node, find, env, shown):
    truth = amd_node(node, 3)
    truth[2].set(hip_rank=-1)
    env = {f"{name}_VISIBLE_DEVICES": value for name, value in env.items()}
    if shown:
        assert [gpu.info.uuid for gpu in shown_by(find(), env)] == [truth[n].uuid for n in shown]
    else:
        with pytest.raises(NoGpuError, match="HIP_VISIBLE_DEVICES='1' hides"):
            shown_by(find(), env)


def test_an_old_rocm_does_not_tell_its_order(node, find):
    _, second = amd_node(node, 2, rocm=620)
    assert not order_is_known(find(), {"ROCR_VISIBLE_DEVICES": "1"})
    assert order_is_known(find(), {"ROCR_VISIBLE_DEVICES": second.uuid})
    as_torch_prints_it = "GPU-31303030-6161-6161-6262-626263636363"
    assert find_gpu(find(), as_torch_prints_it).info.uuid == second.uuid
    amd_node(node, 2, rocm=700)
    assert order_is_known(find(), {})


@pytest.mark.parametrize(
    "source",
    [
        "print('Unable to find the library'); raise KeyError('libamd_smi.so')",
        "raise AttributeError('undefined symbol')",
        "def amdsmi_init(): raise OSError('no library')",
    ],
)
def test_a_broken_amdsmi(node, find, monkeypatch, capsys, source):
    Path("broken").mkdir()
    Path("broken/amdsmi.py").write_text(source)
    monkeypatch.syspath_prepend("broken")
    Path("sys/class/kfd").mkdir(parents=True)
    assert len(find()) == 1  # NVIDIA's
    amd_node(node)
    with pytest.raises(DvfsError, match=r"amdsmi module does not work.*ROCM_PATH"):
        find()
    Path("sys/class/kfd").rmdir()
    with pytest.raises(NoGpuError):
        find()
    assert not capsys.readouterr().out
