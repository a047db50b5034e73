"""The slips of a first day get an answer that fits them."""

import sys
from pathlib import Path

import pytest

from dvfs.cli.application import find_app
from dvfs.errors import DvfsError


@pytest.mark.parametrize(
    ("app", "remedy"),
    [
        ("solver.cu", "compile it"),
        ("solver.F90", "compile it"),
        ("train.ipynb", "dvfs.measure"),
        ("job.sh", "chmod +x"),
        ("train.py:main", "as in --app train.py. Name its functions with --function"),
        ("sim.main:step", "as in --app sim.main."),
        ("bin/solver", "no file {here}/bin/solver."),
        ("trian.py", "no file {here}/trian.py."),
        ("sim.mian", f"no module that {sys.executable} can import"),
    ],
)
def test_a_wrong_app_gets_its_own_remedy(app, remedy):
    for name in ("solver.cu", "solver.F90", "train.ipynb", "job.sh", "train.py"):
        Path(name).touch()
    with pytest.raises(DvfsError) as refusal:
        find_app(app)
    assert remedy.format(here=Path.cwd()) in str(refusal.value)


def test_doctor_numbers_the_gpus_as_device_does(node):
    _, second = node.with_gpus(2)
    text = node.dvfs("doctor", env={"CUDA_VISIBLE_DEVICES": "1"}).out
    assert text.startswith(f"GPU 1: Stand-in A ({second.uuid})") and "PCI address" in text


@pytest.mark.parametrize("device", ["cpu", "sim:a100"])
def test_restore_leaves_the_gpu_alone_when_none_is_named(node, device):
    assert "nothing to restore" in node.dvfs(f"restore --force --device {device}").said
    assert not node.gpu.writes
