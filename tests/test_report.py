import base64
import csv
import gzip
import html
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from test_report_folders import (
    CLOCKS,
    NAMES,
    both_ecc_modes,
    change_notes,
    explored,
    planned,
    rehearsal,
    without_energy,
)

import dvfs
from dvfs.cli.finish import publish
from dvfs.cli.reporting import report
from dvfs.errors import DvfsError
from dvfs.goal import Goal
from dvfs.policy import Policy, policy_from_json
from dvfs.report import figures
from dvfs.report.signals import Steps
from dvfs.report.worth import Tariff
from dvfs.settings import Setting
from dvfs.trace.folder import ResultFolder, Run
from dvfs.trace.reader import EVENT_TYPE
from dvfs.trace.writer import NOTES, events_file


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return explored(tmp_path_factory.mktemp("swept"))


@pytest.fixture(scope="module")
def plots(swept):
    return figures(swept)


class Page:
    def __init__(self, *folders, price=None, carbon=None):
        assert report([Path(each) for each in folders], price, carbon, None, Path("p.html")) == 0
        whole = Path("p.html").read_text()
        self.size = len(whole.encode())
        self.markup, rest = whole.split('<script id="data" type="application/json">')
        self.data = json.loads(rest[: rest.index("</script>")])
        self.text = html.unescape(re.sub(r"<[^>]*>", "", self.markup))
        self.sections = re.findall(r"<h2>(.*?)</h2>", self.markup)
        self.sources = {f["layout"]["title"]["subtitle"]["text"] for f in self.data["figures"]}

    def policies(self):
        return json.loads(gzip.decompress(base64.b64decode(self.data["picker"]["policies"])))


def trace(figure, name, mode=None):
    return next(t for t in figure.data if t.name == name and (mode is None or t.mode == mode))


def test_the_answer_comes_first_and_every_figure_is_marked(swept):
    page, policy = Page(swept.folder.path), swept.summary["policy"]
    answer = page.text[: page.text.index("Trade-off")]
    assert f"{-policy['energy_saving']:.1%} ±{policy['energy_saving_error']:.1%}" in answer
    assert "best single" in answer and "baseline" in answer
    assert f"--policy {swept.folder.path}/policy.json" in answer
    assert page.sections == [
        *("Trade-off", "Policy", "What limits each function", "Core clock", "Energy"),
        *("Sensors compared", "Utilisation", "Timeline", "Optuna study", "Conditions"),
    ]
    assert page.sources == {"SIMULATED: not evidence of a saving"}


def test_the_front_shows_the_plan_over_lines_of_equal_edp(swept, plots):
    policy, point = swept.summary["policy"], trace(plots["front"], "policy")
    assert point.x[0] == pytest.approx(100 * policy["slowdown"], abs=0.01)
    assert point.y[0] == pytest.approx(-100 * policy["energy_saving"], abs=0.01)
    assert point.error_x.array[0] == pytest.approx(100 * policy["slowdown_error"], abs=0.01)
    lines = trace(plots["front"], "equal EDP")
    edp = 100 * ((1 + np.array(lines.x, float) / 100) * (1 + np.array(lines.y, float) / 100) - 1)
    labels = [float(n.text[:-1].replace("−", "-")) for n in plots["front"].layout.annotations]
    assert len(labels) > 2
    assert sorted(set(edp[np.isfinite(edp)].round(1))) == labels


def test_curves_are_relative_to_the_default(plots):
    compute, memory = (plots[f"core_mhz/{name}"] for name in NAMES[:2])
    for mode in ("lines", "markers"):
        time, energy, edp = (trace(compute, name, mode) for name in ("time", "energy", "EDP"))
        assert np.array(time.y) == pytest.approx(1410 / np.array(time.x), rel=0.04)
        assert np.array(edp.y) == pytest.approx(np.multiply(time.y, energy.y), rel=0.002)
    assert trace(memory, "time", "lines").y[2:] == pytest.approx([1] * 4, abs=0.03)
    assert compute.layout.xaxis.title.text == "core clock (MHz)"


def test_energy_by_function_and_by_device_add_up(swept, plots):
    for arm, key in (("baseline", "default"), ("policy", "policy")):
        total_kj = swept.summary[key]["energy_j"] / 1e3
        assert sum(trace(plots["energy-by-function"], arm).x) == pytest.approx(total_kj, rel=0.01)
        assert sum(trace(plots["energy-by-device"], arm).x) == pytest.approx(total_kj, rel=0.001)


def test_the_host_is_a_device_of_its_own():
    results = planned("out", host_power_w=100.0)
    gpu, host = trace(figures(results)["energy-by-device"], "baseline").x
    time_s = results.summary["default"]["time_s"]
    assert (gpu, host) == pytest.approx((300 * time_s, 100 * time_s), rel=0.001)


def test_the_timeline_holds_the_metered_energy_and_the_requests(swept, plots):
    power = trace(plots["timeline"], "power")
    energy_j = np.nansum(np.diff(power.x)[::2] * np.array(power.y, float)[::2])
    assert energy_j == pytest.approx(swept.recordings[0].meter.energy_j.sum(), rel=0.01)
    for name in ("requested clock", "achieved clock"):
        assert set(trace(plots["timeline"], name).y) == {each.core_mhz for each in CLOCKS}


def test_a_mean_leaves_out_what_is_unknown():
    steps = Steps(np.array([1.0, 2, 3, 5.5]), np.array([100, 300, np.nan, 50]))
    assert steps.means(np.array([0, 1, 3, 6, 8])) == pytest.approx(
        [np.nan, 200, np.nan, 50], nan_ok=True
    )


def test_a_tuning_has_all_of_optunas_plots():
    plots = figures(explored("out", command="tune", goal=Goal("energy", 0.05), steps=100))
    for name in ("front", "history", "importances", "coordinates", "slice-1"):
        assert len(plots[f"optuna-{name}"].data[0].x) > 1
    assert "&lt;/script&gt;&lt;b&gt; (MHz)" in plots["optuna-importances"].data[0].y
    assert "</script>" not in "".join(json.dumps(each.to_dict()) for each in plots.values())


def test_two_axes_give_heat_maps():
    settings = [Setting(core, mem) for core in (930, 1170, 1410) for mem in (800, 1593)]
    plots = figures(explored("out", settings, low_mem_mhz=800))
    heat = plots[f"core_mhz×mem_mhz/{NAMES[1]}"].data[0]
    assert (heat.x, heat.y) == (("930", "1170", "1410"), ("800", "1593"))
    assert heat.z[1][2] == 0 and min(heat.z[0]) > 50  # it is bound by memory
    assert f"mem_mhz/{NAMES[1]}" in plots


def test_power_limits_alone():
    explored("out", [Setting(power_limit_w=watts) for watts in (200.0, 300.0)])
    sections = Page("out").sections
    assert "Power limit" in sections and "Core clock" not in sections


def test_the_cost_of_ecc_is_shown():
    results = both_ecc_modes("out")
    assert trace(figures(results)["ecc-cost"], "time").x[:3] == pytest.approx([10] * 3, abs=3)
    assert "both modes" in Page("out").text


def test_real_hardware_is_named(swept):
    shutil.copytree(swept.folder.path, "out")
    change_notes("out", '"simulated": true', '"simulated": false')
    change_notes("out", "SIMULATED A100", "Card 9")
    page = Page("out")
    assert page.sources == {"Real hardware: Card 9"} and "SIMULATED" not in page.text


def test_a_table_has_no_timeline_and_claims_no_intervals():
    planned("out", unlocked=True)
    page = Page("out")
    assert page.sections == [
        *("Trade-off", "Policy", "What limits each function", "Core clock", "Energy", "Conditions")
    ]
    assert page.sources == {"Recorded curves: table.csv"}
    assert "errors are unknown" in page.text and "95%" not in page.text


def test_unknown_energy_is_not_zero(swept):
    shutil.copytree(swept.folder.path, "sweep")
    rehearsal().run(Path("run"), Policy({}))
    for folder, words in (("sweep", "There is no policy"), ("run", "energyunknown")):
        plots = figures(without_energy(folder))
        assert {name.partition("/")[0] for name in plots} == {
            "utilisation",
            "timeline",
            "timeline-close-up",
        }
        assert "power" not in [each.name for each in plots["timeline"].data]
        text = Page(folder, price="0.3").text
        assert words in text and "Per GPU-year: unknown" in text
    assert "Savings" not in Page("sweep", "run").sections


def test_folders_left_by_a_crash(swept):
    for command in ("measure", "run", "verify", "sweep", "tune"):
        settings = CLOCKS if command in ("sweep", "tune") else []
        ResultFolder.create(Path(command), Run(command, ["a.py"], settings=settings))
        page = Page(command)
        assert "never started" in page.text and page.sections == ["Conditions"]

    shutil.copytree(swept.folder.path / "trace/001", "sweep/trace/001")
    notes, record = (
        next(Path("sweep").glob(f"trace/001/nodes/*/{NOTES}")),
        Path("sweep/trace/001/launch.json"),
    )
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": None}))
    notes.write_text(notes.read_text()[:-20])
    page = Page("sweep")
    assert "was killed" in page.text and "policy.json is missing" in page.text
    assert "Trade-off" in page.sections


def test_a_report_leaves_an_edited_policy_alone_and_says_so(swept):
    shutil.copytree(swept.folder.path, "out")
    assert "differs" not in Page("out").text
    Path("out/policy.json").write_text(edited := Policy({NAMES[0]: Setting(900)}).to_text())
    assert "policy.json differs" in Page("out").text
    assert Path("out/policy.json").read_text() == edited


def test_publishing_during_a_launch_writes_no_report(swept):
    shutil.copytree(swept.folder.path, "out")
    publish(dvfs.load("out"))
    assert Path("out/optuna.journal").exists() and not Path("out/report.html").exists()


def test_names_stay_text_in_the_page_and_the_spreadsheet(swept):
    page = Page(swept.folder.path)
    assert all(name in page.text for name in NAMES) and NAMES[0] not in page.markup
    with (swept.folder.path / "profile.csv").open() as file:
        cells = {row["function"] for row in csv.DictReader(file)}
    assert "'=1+1" in cells and NAMES[0] in cells and "=1+1" not in cells
    assert page.policies()[page.data["picker"]["recommended"]] == swept.policy.to_text()
    assert all(json.loads(text)["functions"].keys() >= set(NAMES) for text in page.policies())


def test_a_long_front_of_many_functions_stays_small():
    results = planned("out", functions=140, clocks=range(810, 1411, 30))
    page = Page("out")
    assert len(results.front) > 1000 and page.size < 7e6
    picker, policies = page.data["picker"], page.policies()
    assert len(policies) > 100
    assert policies[0] == results.policy_at(0).to_text()
    assert policies[-1] == results.policy_at(len(results.front) - 1).to_text()
    for x, text in zip(picker["x"], policies, strict=True):
        policy = policy_from_json(json.loads(text))
        assert 100 * policy.predicted["slowdown"] == pytest.approx(x, abs=0.002)


def test_a_million_calls_make_a_small_page():
    launch = rehearsal(steps=50).run(Path("out"), Policy({})).recordings[0].launch
    path = launch.node.path / events_file(0)
    events = np.fromfile(path, EVENT_TYPE)
    many = np.tile(events, 5000)
    many["at_ns"] = np.linspace(events["at_ns"][0], events["at_ns"][-1], len(many))
    many.tofile(path)
    page = Page("out")
    assert dvfs.load("out").recordings[0].timeline.calls[1:].sum() == 1_000_000
    assert "Timeline" in page.sections and page.size < 6e6


def test_runs_are_compared(swept):
    planned("a/out", max_slowdown=0.02)
    shutil.copytree(swept.folder.path, "b/out")
    assert report([Path("a/out"), Path("b/out")], None, None, None, None) == 0
    assert "differ in their goal" in Path("comparison.html").read_text()
    assert not Path("b/out/report.html").exists()
    plots = figures(table := dvfs.load("a/out"), dvfs.load("b/out"))
    savings = [-100 * each.summary["policy"]["energy_saving"] for each in (table, swept)]
    assert trace(plots["savings"], "energy").x == pytest.approx(savings, abs=0.01)
    assert plots["savings"].layout.yaxis.ticktext == ("a/out", "b/out (SIMULATED)")
    assert all("SIMULATED" in each.layout.title.subtitle.text for each in plots.values())


def test_a_saving_in_money_and_carbon():
    saving = planned("out").summary["policy"]["energy_saving"]
    kwh = 0.3 * 8760 * saving  # the table's baseline draws 300 W
    expected = f"saves {kwh:.0f} kWh, {kwh * 0.5:.0f} €, {kwh * 0.4:.0f} kg CO2e"
    assert expected in Page("out", price="€0,50", carbon="400g").text
    assert "GPU-year" not in Page("out").text


@pytest.mark.parametrize(
    ("price", "carbon", "tariff"),
    [
        ("0.25", "350g", Tariff(0.25, "", 0.35)),
        ("$.25/kWh", "0.35 kg CO2e/kWh", Tariff(0.25, "$", 0.35)),
        ("0,25 EUR per kWh", "0g", Tariff(0.25, "EUR", 0.0)),
    ],
)
def test_tariffs_as_people_write_them(price, carbon, tariff):
    assert Tariff.parse(price, carbon) == tariff


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"price": "-1"}, "such as 0.25"),
        ({"price": "80/MWh"}, "one kWh"),
        ({"carbon": "350"}, "with its unit"),
        ({"out": Path("out/policy.json")}, "not a page"),
        ({"out": Path("nowhere/a.html")}, "no folder nowhere"),
        ({"perfetto": Path("out/policy.json")}, "is no timeline"),
        ({"perfetto": Path("t.json")}, "holds no trace"),
        ({"perfetto": Path("t.json"), "folders": [Path("out")] * 2}, "one folder"),
        ({"folders": [Path("table.csv")]}, "dvfs plan"),
        ({"folders": [Path("nowhere")]}, "not a result folder"),
    ],
)
def test_bad_input_is_explained(options, message):
    planned("out")
    usual = {"folders": [Path("out")]} | dict.fromkeys(["price", "carbon", "perfetto", "out"])
    with pytest.raises(DvfsError, match=message):
        report(**usual | options)


@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_the_perfetto_export_has_every_call(swept, name):
    report([swept.folder.path], None, None, Path(name), Path("p.html"))
    with (gzip.open if name.endswith(".gz") else open)(name) as file:
        events = json.load(file)["traceEvents"]
    stacks, calls, spent_s = {}, Counter(), Counter()
    for event in events:
        if event["ph"] == "B":
            stacks.setdefault(event["tid"], []).append(event)
        elif event["ph"] == "E":
            begun = stacks[event["tid"]].pop()
            calls[begun["name"]] += 1
            spent_s[begun["name"]] += (event["ts"] - begun["ts"]) / 1e6
    assert not any(stacks.values())
    paths_s = swept.recordings[0].timeline.path_s
    for function in NAMES:
        assert calls[function] == 60
        assert spent_s[function] == pytest.approx(paths_s["step", function])
    counters = {event["name"] for event in events if event["ph"] == "C"}
    assert counters >= {"power (W)", "requested core clock (MHz)", "achieved core clock (MHz)"}
    assert "SIMULATED" in events[0]["args"]["name"]
