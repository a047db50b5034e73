import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dvfs
from dvfs.goal import Goal
from dvfs.results.choice import Choice
from dvfs.settings import DEFAULT, Setting
from dvfs.tables.files import COLUMNS, read_table, write_table
from dvfs.trace.folder import Run

HEADER = ",".join(COLUMNS)
CLEAN = f"""{HEADER}
stream,1005,,,1.01,150.5
stream,1410,,,1,250
gemm,1005,,,2.8,620
gemm,1410,,,2,700
"""


def table_of(text):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(Path("table.csv"))


def policy_for(text, goal=None, **options):
    choice = Choice.from_table(table_of(text), Run("plan", [], goal=goal or Goal(), **options))
    return choice.policy(choice.plan.best)


def plan(*words):
    command = [sys.executable, "-m", "dvfs", "plan", *words]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(HEADER, HEADER.upper()),
        CLEAN.replace("\n", "\n,,,,,\n\n"),
        "Measured on Monday, by the night shift\n\n" + CLEAN,
        CLEAN.replace("1005", '"1,005"'),
        CLEAN.replace("1005", "1005.0").rstrip(),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(text):
    pd.testing.assert_frame_equal(table_of(text), table_of(CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column function"),
        (HEADER, "no rows"),
        (CLEAN.replace("energy_j", "joules"), "no column energy_j"),
        (CLEAN.replace("2.8", "-2.8"), "time_s in row 4"),
        (CLEAN.replace("2.8", "0"), "time_s in row 4"),
        (CLEAN.replace("2.8", "NaN"), "time_s in row 4"),
        (CLEAN.replace("620", "0"), "energy_j in row 4"),
        (CLEAN.replace("620", '"1,620"'), "energy_j in row 4"),
        (CLEAN.replace("1005", "1.0"), "core_mhz in row 2"),
        (CLEAN.replace("2.8", "2,8"), "row 4 has 7 cells"),
        (CLEAN.replace("gemm,1005", "ge\u200bmm,1005"), "invisible"),
        (CLEAN.replace("gemm,1005", "GEMM,1005"), "case or form"),
        (CLEAN.replace("gemm,1005", "a\u0308,1005").replace("gemm", "\xe4"), "invisible"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("700", "1.700"), "row 5 is '1.700'"),
        (CLEAN.replace(",", ";").replace("700", "1,700"), "fraction or thousands"),
        (CLEAN + "Total,,,,6.81,1720.5\n", "is a sum"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("gemm,1410", "gemm,1200").replace("gemm,1005", "gemm,900"), "no baseline"),
        (CLEAN.replace("620", "").replace("700", ""), "no energy for 'gemm'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, cause):
    with pytest.raises(dvfs.DvfsError, match=cause):
        policy_for(text)


def test_names_that_differ_in_case_can_be_two_functions():
    assert set(table_of(CLEAN.replace("stream", "GEMM"))["function"]) == {"gemm", "GEMM"}


def test_thousands_may_stand_apart():
    assert table_of(CLEAN.replace("700", "1\xa0700"))["energy_j"].max() == 1700


def test_a_table_is_refused_as_soon_as_it_passes_a_limit():
    rows = "".join(f"f{n},,,,1,1\n" for n in range(3000))
    with pytest.raises(dvfs.DvfsError, match="by row 2002 it has 2001 functions and 1 settings"):
        table_of(f"{HEADER}\n{rows}")
    with pytest.raises(dvfs.DvfsError, match="larger than 100 MB"):
        read_table(Path("/dev/zero"))


@given(
    st.binary(max_size=200) | st.text(',;"\n.-e019a ', max_size=80).map(lambda t: f"{HEADER}\n{t}")
)
def test_any_file_is_read_or_refused(text):
    try:
        table = table_of(text)
    except dvfs.DvfsError as error:
        assert "table.csv" in str(error)
    else:
        assert (table["time_s"] > 0).all()


@given(st.text("=+-@' ,;\"\nab1é", min_size=1).filter(lambda name: name == name.strip()))
def test_names_come_back_whole_and_are_never_formulas(name):
    write_table(table_of(CLEAN).assign(function=name), Path("profile.csv"))
    with Path("profile.csv").open(newline="") as file:
        assert list(csv.reader(file))[1][0][0] not in "=+-@"
    assert set(read_table(Path("profile.csv"))["function"]) == {name}


def test_the_baseline_is_the_unlocked_row_or_else_the_highest_common_setting():
    assert policy_for(CLEAN + "gemm,1500,,,1.9,900\n", Goal("energy", 0)).functions[
        "stream"
    ] == Setting(1410)
    unlocked = CLEAN + "gemm,,,,1.9,600\nstream,,,,0.9,140\n"
    assert set(policy_for(unlocked).functions.values()) == {DEFAULT}


def test_calls_weigh_the_functions():
    weighted = CLEAN.replace(HEADER, HEADER + ",calls").replace("150.5", "150.5,100")
    weighted = weighted.replace("250", "250,100").replace("620", "620,1").replace("700", "700,1")
    goal = Goal("energy", 0.02)
    assert policy_for(CLEAN, goal).functions["gemm"] == Setting(1410)
    assert policy_for(weighted, goal).functions["gemm"] == Setting(1005)


def test_costly_switches_leave_one_setting():
    assert len(set(policy_for(CLEAN).functions.values())) == 2
    assert len(set(policy_for(CLEAN, switch_s=1.0).functions.values())) == 1


def test_one_lucky_row_does_not_win():
    rng, clocks = np.random.default_rng(0), np.arange(810, 1411, 15)
    energy_j = (100 + (clocks - 1100) ** 2 / 2000) * rng.lognormal(0, 0.03, len(clocks))
    energy_j[clocks == 1290] = energy_j.min() * 0.99
    rows = [f"f,{mhz},,,1,{joules}" for mhz, joules in zip(clocks, energy_j, strict=True)]
    text = "\n".join([HEADER, *rows])
    assert abs(policy_for(text).functions["f"].core_mhz - 1100) <= 60
    assert policy_for(text, raw=True).functions["f"].core_mhz == 1290


def test_plan_writes_a_folder_that_stands_alone():
    Path("table.csv").write_text(CLEAN)
    done = plan("table.csv", "--max-slowdown", "2%", "--out", "first")
    assert done.returncode == 0 and "bound" in done.stderr and not done.stdout
    functions = json.loads(Path("first/policy.json").read_text())["functions"]
    assert {name: axes["core_mhz"] for name, axes in functions.items()} == {
        "stream": 1005,
        "gemm": 1410,
    }
    Path("table.csv").unlink()
    assert plan("first", "--objective", "energy", "--out", "second").returncode == 0
    assert dvfs.load("second").front["energy_j"].tolist() == pytest.approx([950, 850.5, 770.5])
    refused = plan("first", "--out", "second")
    assert refused.returncode == 1 and "never overwritten" in refused.stderr


@pytest.mark.parametrize("text", ["1,620.25", "1.620,25", "1\xa0620,25"])
def test_grouped_digits_are_read_where_they_are_unambiguous(text):
    assert 1620.25 in table_of(CLEAN.replace("620", f'"{text}"'))["energy_j"].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_limit_holds_on_the_rows_of_a_noisy_table(seed):
    rng, clocks = np.random.default_rng(seed), np.arange(1005, 1411, 15)
    time_s = (0.9 + 141 / clocks) * rng.lognormal(0, 0.02, (4, len(clocks)))
    time_s[:, -1] = 0.98
    rows = [
        f"f{function},{mhz},,,{seconds},{seconds * mhz}"
        for function in range(4)
        for mhz, seconds in zip(clocks, time_s[function], strict=True)
    ]
    chosen = policy_for("\n".join([HEADER, *rows]), Goal("energy", 0.02)).functions.values()
    columns = np.searchsorted(clocks, [each.core_mhz for each in chosen])
    assert time_s[range(4), columns].sum() <= 1.02 * time_s[:, -1].sum()


def test_a_gap_that_responds_to_the_clock_leaves_one_setting():
    idle = CLEAN + "(no region),1410,,,1,60\n(no region),900,,,1,50\n"
    busy = CLEAN + "(no region),1410,,,1,200\n(no region),1005,,,1.4,170\n"
    goal = Goal("energy", 0.02)
    assert policy_for(idle, goal).functions == {"stream": Setting(1005), "gemm": Setting(1410)}
    assert set(policy_for(busy, goal).functions.values()) == {Setting(1410)}
