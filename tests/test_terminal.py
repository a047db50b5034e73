import copy
import subprocess
import sys
from pathlib import Path

import pytest
from test_report_folders import NAMES, explored, rehearsal

from dvfs.policy import Policy
from dvfs.report.terminal import MAX_ROWS, WIDTH, Terminal
from dvfs.report.text import change, quantity


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return explored(tmp_path_factory.mktemp("swept")).summary


@pytest.fixture
def shown(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "200")

    def show(summary):
        Terminal().summary(summary)
        out, err = capsys.readouterr()
        assert out == "" and "\x1b" not in err and "\r" not in err
        assert max(map(len, err.splitlines())) <= WIDTH
        return err

    return show


def test_a_plan_is_plain_and_fits_a_batch_log(swept, shown):
    text, policy = shown(swept), swept["policy"]
    assert "SIMULATED" in text and "GPU only" in text
    assert change(-policy["energy_saving"], policy["energy_saving_error"]) in text
    assert all(name in text for name in NAMES)


def test_a_profile_fits_too(shown):
    text = shown(rehearsal().run(Path("out"), Policy({})).summary)
    assert all(name in text for name in NAMES) and "±0%" not in text


def test_long_names_and_three_axes_lose_no_figure(swept, shown):
    summary = copy.deepcopy(swept)
    setting = {"core_mhz": 1110, "mem_mhz": 1593, "power_limit_w": 312.5}
    summary["best_single"]["setting"] = setting
    row = summary["functions"][0] | {"setting": setting, "slowdown": 0.4321}
    summary["functions"] = [row | {"function": "very_long." * 12}] * (MAX_ROWS + 5)
    summary["notes"] = ["Never called: " + "very_long." * 12]
    text = shown(summary)
    assert text.count("+43.2%") == MAX_ROWS and "and 5 more" in text and "…" not in text


def test_a_name_cannot_drive_the_terminal(swept, shown):
    summary = copy.deepcopy(swept)
    summary["functions"][0]["function"] = "\x1b[2J[red]:smile:\r"
    assert r"\x1b[2J[red]:smile:\r" in shown(summary)


def test_a_command_can_be_pasted(capsys):
    words = ["--app", "my app.py", "--policy", "x" * 50, "--", "$(id)", "it's", "a\nb\\'", "*", ""]
    Terminal().command(["printf", r"%s\0", *words])
    text = capsys.readouterr().err
    assert max(map(len, text.splitlines())) <= WIDTH and "--policy x" in text
    pasted = subprocess.run(["bash", "-c", text], capture_output=True, text=True, check=True)
    assert pasted.stdout.split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (None, "J", "unknown"),
        (float("nan"), "J", "unknown"),
        (999.9, "J", "1.00 kJ"),
        (0.0123, "s", "12.3 ms"),
        (7200, "s", "7200 s"),
    ],
)
def test_quantities(value, unit, text):
    assert quantity(value, unit) == text


def test_the_terminal_loads_no_plotting_library():
    code = (
        "import sys, dvfs.report.terminal; print({'plotly', 'optuna', 'pandas'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
