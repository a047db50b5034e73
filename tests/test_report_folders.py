"""Result folders of every kind for the report's tests, and a check that they are what they say."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

import dvfs
from dvfs.cli import replan
from dvfs.devices.base import Channel
from dvfs.goal import Goal
from dvfs.settings import Setting
from dvfs.simulator.card import Card
from dvfs.simulator.rehearsal import Call, Rehearsal
from dvfs.trace.folder import ResultFolder
from dvfs.trace.reader import SAMPLE_TYPE
from dvfs.trace.writer import NOTES, SAMPLES

NAMES = ("</script><b>", "=1+1", "$x$ %{y} &amp;")
WORK = ((2e12, 2e10), (5e10, 4e11), (3e11, 1.2e11))
CLOCKS = [Setting(mhz) for mhz in range(810, 1411, 120)]


def rehearsal(steps=60, **card):
    step = Call("step", inner=[Call(name, *work) for name, work in zip(NAMES, WORK, strict=True)])
    return Rehearsal([step] * steps, Card(**card))


def explored(out, settings=CLOCKS, command="sweep", goal=None, **options):
    results = rehearsal(**options).explore(Path(out), settings, goal or Goal(), command=command)
    results.save()
    return results


def change_notes(folder, old, new):
    for path in Path(folder).glob(f"trace/*/nodes/*/gpu-*/{NOTES}"):
        notes = "".join(json.dumps(json.loads(line)) + "\n" for line in path.open())
        assert old in notes
        path.write_text(notes.replace(old, new))


def without_energy(folder):
    for path in Path(folder).glob(f"trace/*/nodes/*/gpu-*/{SAMPLES}"):
        rows = np.fromfile(path, SAMPLE_TYPE)
        rows[~np.isin(rows["channel"], [Channel.ENERGY_J, Channel.POWER_W])].tofile(path)
    return dvfs.load(folder)


def both_ecc_modes(out):
    """With ECC, every function has a tenth more work."""
    for folder, scale, mode in ((out, 1.1, "true"), ("off", 1.0, "false")):
        explored(folder, scale=scale)
        change_notes(folder, '"ecc": null', f'"ecc": {mode}')
    shutil.copytree("off/trace/001", Path(out, "trace/002"))
    ResultFolder.open(Path(out)).update(ecc=[True, False])
    return dvfs.load(out)


def planned(out, functions=3, clocks=range(810, 1411, 120), unlocked=False, **goal):
    """From a table, in which functions follow the clock to different degrees."""
    lines = ["function,core_mhz,mem_mhz,power_limit_w,time_s,energy_j"]
    for index, (top_s, follows) in enumerate(np.random.default_rng(1).random((functions, 2))):
        for mhz in [*clocks, *[None] * unlocked]:
            speed = (mhz or 1410) / 1410
            time_s = top_s * (1 - follows + follows / speed)
            lines.append(f"f{index},{mhz or ''},,,{time_s},{time_s * (100 + 200 * speed**3)}")
    Path("table.csv").write_text("\n".join(lines))
    replan.plan([Path("table.csv")], lambda old: replace(old, **goal), None, True, Path(out))
    return dvfs.load(out)


def test_plan_writes_a_report_and_names_it(capsys):
    planned("out")
    assert "Report: out/report.html" in capsys.readouterr().err
    assert "Recorded curves: table.csv" in Path("out/report.html").read_text()
