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


def test_an_option_of_the_application_before_the_dashes(node):
    assert "go after --" in node.dvfs("measure --app APP --steps 3", 2).said


def test_an_nvtx_name_that_matches_nothing(node):
    done = node.dvfs("measure --app APP --nvtx Solve -- --steps 3 --no-regions")
    assert "--nvtx matched no range: Solve" in done.said


def test_two_launches_are_no_evidence(node):
    done = node.dvfs("tune --app APP --max-launches 2 --out out -- --steps 3 --no-regions", 1)
    assert "fewer than 4 launches" in done.said and "--resume" in done.said
