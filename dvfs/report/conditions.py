"""What a result was measured on, and how."""

from dvfs.report.text import UNKNOWN, quantity, shell_word
from dvfs.results import Results


def conditions_of(results: Results) -> dict[str, str]:
    run, summary = results.run, results.summary
    rows = {"Command": f"dvfs {run.command}"}
    if run.app:
        rows["Application"] = " ".join(map(shell_word, run.app))
    if run.table:
        rows["Table"] = run.table
        rows["Curves"] = "taken as exact" if run.raw else "smoothed where there are enough settings"
    if run.table or run.switch_s is not None:
        given = f"{quantity(run.switch_s, 's')} each, as given"
        rows["Stall at a switch"] = "counted as free" if run.switch_s is None else given
    rows["Energy scope"] = summary["scope"]
    if "policy" in summary and not run.table:
        rows["Ranks"] = str(results.policy.ranks)
    if not (found := summary.get("conditions")):
        return rows

    def word(key: str, yes: str, no: str) -> str:
        return UNKNOWN if found[key] is None else yes if found[key] else no

    heat_c = found["temperature_c"]
    statuses = ("none" if each is None else str(each) for each in found["exit_statuses"])
    rows["Host"] = found["host"]
    others = ", the busiest of the job's" * (summary["job"]["gpu_count"] > 1)
    of_gpu = {
        "Device": f"{found['device']} ({found['uuid']}){others}",
        "Driver": found["driver"] or UNKNOWN,
        "ECC": "both modes" if summary.get("ecc_cost") else word("ecc", "on", "off"),
        "Energy from": found["energy_from"] or UNKNOWN,
        "Counter step": quantity(found["sensor_step_s"], "s"),
        "Switch: driver's call": quantity(found["setter_s"], "s"),
        "Switch: lag after it": quantity(found["lag_s"], "s"),
        "Throttling": word("throttled", "seen", "none seen"),
        "Temperature": f"{heat_c[0]:.0f} to {heat_c[1]:.0f} °C" if heat_c else UNKNOWN,
    }
    rows |= of_gpu if summary["job"]["gpu_count"] else {}
    rows |= {
        "Launches": f"{found['launches']}, {quantity(found['launched_s'], 's')} in all",
        "Exit status": ", ".join(dict.fromkeys(statuses)),
    }
    if results.explores or run.command == "verify":
        rows["Trials"] = f"{found['windows']}, {quantity(found['explored_s'], 's')} in all"
    return rows
