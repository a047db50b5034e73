"""summary.json: all that the terminal shows, for scripts."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from dvfs.attribution.clocks import switch_timing
from dvfs.attribution.parts import PART_NAMES
from dvfs.attribution.profile import Z95
from dvfs.devices.base import Channel
from dvfs.planner.plan import Outcome
from dvfs.policy import policy_from_json
from dvfs.results import notes
from dvfs.results.choice import Choice, figures
from dvfs.results.classes import classes
from dvfs.results.job import about_job, about_peers, job_summary
from dvfs.results.results import Results
from dvfs.results.utilisation import bandwidth_shares, utilisation_block
from dvfs.results.variants import Variant, reference
from dvfs.results.verdict import compare_arms, judge
from dvfs.settings import NO_REGION, Setting
from dvfs.trace.folder import FORMAT

MAX_FUNCTIONS, MAX_REMARKS = 1000, 40


def summarise(results: Results) -> dict[str, Any]:
    run, recordings = results.run, results.recordings
    summary: dict[str, Any] = {
        "format": FORMAT,
        "command": run.command,
        "app": run.app,
        "source": "simulated" if results.simulated else "table" if run.table else "measured",
        "scope": run.goal.scope(),
    }
    remarks = [*notes.about_recordings(recordings, run.marking.nvtx)]
    if recordings:
        summary["conditions"] = _conditions(results)
        summary["job"] = job_summary(job := results.job)
        remarks = [*about_job(job, run.goal if results.explores else None), *remarks]
        remarks += [each for digest in job.digests for each in digest["remarks"]][:MAX_REMARKS]
        matched = {pattern for digest in job.digests for pattern in digest["patterns"]}
        remarks += notes.about_marking(run.marking.functions, matched)
        remarks += notes.about_profile(results.profile)
        if not job.has_gpus:
            summary["scope"] = " + ".join(PART_NAMES[part] for part in job.host_parts) or "none"
    summary["utilisation"] = use = utilisation_block(results) if recordings else None
    if results.explores or run.table:
        summary["goal"] = asdict(run.goal)
        summary["no_plan"] = results.no_plan
        if results.no_plan is None:
            summary |= _plan(results.choice)
            found = classes(results.choice, bandwidth_shares(use))
            summary["functions"] = [row | found[row["function"]] for row in summary["functions"]]
            remarks += _about_plan(results)
        if len(results.variants) > 1 and results.no_plan is None:
            summary["variants"] = _variants(results)
            summary["ecc_cost"] = _ecc_cost(results)
    elif run.command == "verify" and run.policy:
        policy = policy_from_json(run.policy)
        measured = compare_arms(results.windows, policy.host_power_w)
        verdict, reason = judge(measured.get("policy"), policy)
        summary |= {"measured": measured, "predicted": policy.predicted}
        summary |= {"verdict": verdict, "verdict_reason": reason}
        if policy.best_single and "single" in measured:
            summary["srun"] = _srun(policy.best_single, measured["single"])
    elif recordings:
        summary |= {"time_s": results.total_time_s, "energy_j": results.total_energy_j}
        rows = results.profile.head(MAX_FUNCTIONS).to_json(orient="records", double_precision=15)
        summary["functions"] = json.loads(rows)
        if run.at_mhz:
            summary["at"] = {"core_mhz": run.at_mhz, "achieved_mhz": results.achieved_mhz}
            summary["at"]["holds"] = (
                None if results.achieved_mhz is None else not results.wrong_clock
            )
            if results.achieved_mhz is None:
                remarks.append("The GPU does not report its clock, so --at is not checked.")
        if run.policy and not recordings[0].launch.faults:
            remarks += notes.about_policy(
                policy_from_json(run.policy), recordings[0], results.profile
            )
    return summary | {"notes": list(dict.fromkeys(remarks))}


def _conditions(results: Results) -> dict[str, Any]:
    recordings = results.recordings
    first, meter = recordings[0].launch, next((r.meter for r in recordings if r.meter), None)
    windows = [window for recording in recordings for window in recording.launch.windows]
    heat_c = np.concatenate([r.launch.readings(Channel.TEMPERATURE_C).value for r in recordings])
    throttled = np.concatenate([r.launch.readings(Channel.THROTTLED).value for r in recordings])
    return {
        "device": first.gpu.name,
        "uuid": first.gpu.uuid,
        "driver": first.gpu.driver,
        "host": first.host,
        "ecc": first.gpu.ecc,
        "energy_from": meter and meter.source,
        "sensor_step_s": meter and round(meter.step_s, 5),
        "counter_read_s": first.read_cost_s,
        **asdict(switch_timing([recording.in_force for recording in recordings])),
        "temperature_c": [heat_c.min(), heat_c.max()] if len(heat_c) else None,
        "throttled": bool(throttled.any()) if len(throttled) else None,
        "launches": len(recordings),
        "exit_statuses": [recording.launch.record.status for recording in recordings],
        "windows": len(windows),
        "explored_s": round(sum(window.end_s - window.start_s for window in windows), 3),
        "launched_s": round(sum(recording.duration_s for recording in recordings), 3),
    }


def _srun(setting: Setting, changes: dict[str, Any]) -> dict[str, Any] | None:
    """One clock for the whole job step, which needs no permission of dvfs's own."""
    clocks = [f"{setting.core_mhz}"] * bool(setting.core_mhz)
    clocks += [f"memory={setting.mem_mhz}"] * bool(setting.mem_mhz)
    if not clocks or setting.power_limit_w:
        return None
    return {"option": f"--gpu-freq={','.join(clocks)}"} | changes


def _totals(outcome: Outcome) -> dict[str, Any]:
    return {"time_s": outcome.time_s, "energy_j": outcome.energy_j} | figures(outcome)


def _plan(choice: Choice) -> dict[str, Any]:
    plan, curves = choice.plan, choice.plan.costs.curves
    policy = choice.policy(plan.best)
    spent_s = curves.time_s[:, curves.baseline] * plan.costs.calls
    functions = []
    for index in np.argsort(-spent_s, kind="stable")[:MAX_FUNCTIONS]:
        chosen, name = plan.best.schedule[index], curves.functions[index]
        time, energy = (
            v[index, chosen] / v[index, curves.baseline] for v in (curves.time_s, curves.energy_j)
        )
        follows = index in plan.costs.order.gaps and plan.reason == "per-function"
        functions.append(
            {
                "function": name,
                "setting": None if follows else curves.settings[chosen]._asdict(),
                "time_share": round(spent_s[index] / spent_s.sum(), 5),
                "call_s": policy.call_s.get(name),
                "slowdown": None if follows else round(time - 1, 5),
                "energy_saving": None if follows else round(1 - energy, 5),
            }
        )
    return {
        "kind": plan.reason,
        "default": {"setting": choice.setting(plan.default)._asdict()} | _totals(plan.default),
        "best_single": {"setting": choice.setting(plan.single)._asdict()} | _totals(plan.single),
        "policy": _totals(plan.best),
        "srun": None
        if plan.single_clock.schedule == plan.default.schedule
        else _srun(choice.setting(plan.single_clock), figures(plan.single_clock)),
        "front_points": len(plan.front),
        "functions": functions,
    }


def _about_plan(results: Results) -> Iterator[str]:
    plan, exploration = results.choice.plan, results.choice.exploration
    if plan.reason == "default":
        yield f"Nothing clearly beats the default for {plan.goal}, so the policy changes nothing."
    elif exploration is None and plan.costs.order.ties:
        yield (
            f"The policy is one setting: the time in {NO_REGION} depends on the setting, and a "
            "table does not say which function comes before it. Plan from the result folder."
        )
    elif plan.reason == "short" and exploration and len(exploration.typical.launch.ranks) == 1:
        yield (
            f"The policy is one setting: a switch needs {plan.costs.order.hold_s * 1e3:.0f} ms, "
            "and the functions are too short for that, or run at the same time."
        )
    elif plan.reason == "single" and len(plan.costs.calls) > 1:
        yield "The policy is one setting, because a setting for each function would gain no more."
    if exploration is None:
        if plan.costs.draws is not None:
            yield (
                "The table's noise is allowed for, so that no setting wins by one lucky row. "
                "--raw takes the rows as exact."
            )
        if results.run.switch_s is None and plan.reason == "per-function":
            yield "Switching counts as free, so this saving is a bound. --switch-ms charges for it."
        return
    yield from about_peers(exploration.typical)
    untuned_s, untuned_j = results.variant.untuned
    if (share := untuned_s / (untuned_s + plan.default.time_s)) > 0.05:
        saving = (plan.default.energy_j - plan.best.energy_j) / (plan.default.energy_j + untuned_j)
        once = [name for name in exploration.untuned_s if name != NO_REGION]
        yield (
            f"The figures are for the repeating part. Set-up and exit"
            f"{f' ({notes.listed(once)})' if once else ''} take {share:.0%} of this launch and "
            f"stay at the default, so the whole launch saves {saving:.1%} of its energy."
        )
    functions = exploration.evidence.functions
    if rare := [
        functions[i] for i in np.flatnonzero(exploration.rare) if i not in plan.costs.order.gaps
    ]:
        yield f"Called too seldom to tune: {notes.listed(rare)}."
    error, limit = plan.best.changes["time"].error or 0, plan.goal.max_slowdown
    if limit and error > limit / 4:
        yield (
            f"The slowdown is known to ±{error:.1%} only, and most of that is kept back as a "
            "margin. More steps, as with --resume, would narrow it and may save more."
        )
    if limit != results.run.goal.max_slowdown:
        yield (
            f"The chosen --param values take a different time than the first, so the limit leaves "
            f"{limit:.1%} against their own default."
        )
    if exploration.drain_share > 0.005:
        yield (
            f"Waiting for the GPU at every boundary adds {exploration.drain_share:.1%} to a step. "
            "Savings count from the application without those waits, and a policy that "
            "switches is charged all of that."
        )
    if not exploration.typical.launch.repeats:
        yield (
            "No region repeats for long enough, so each setting took a launch. With a region "
            "around the body of a main loop of many steps, one launch is enough."
        )


def _variants(results: Results) -> list[dict[str, Any]]:
    """Each variant under its own policy, against the first at the default."""
    base = reference(results.variants).choice.plan.default
    rows = []
    for variant in results.variants:
        row: dict[str, Any] = {"params": variant.params, "ecc": variant.ecc}
        row |= {"chosen": variant is results.variant, "slowdown": None, "energy_saving": None}
        if variant.is_comparable:
            best = variant.choice.plan.best
            row |= {
                "slowdown": best.time_s / base.time_s - 1,
                "energy_saving": 1 - best.energy_j / base.energy_j,
            }
        rows.append(row)
    return rows


def _at_default(variant: Variant) -> pd.DataFrame:
    curves = variant.exploration.model.curves
    assert curves.time_draws_s is not None and curves.energy_draws_j is not None
    columns: dict[str, Any] = {}
    for name, draws in (("time", curves.time_draws_s), ("energy", curves.energy_draws_j)):
        logs = np.log(draws[..., curves.baseline])
        columns |= {name: logs.mean(axis=0), f"{name}_variance": logs.var(axis=0)}
    table = pd.DataFrame(columns, index=curves.functions)
    return table.drop(NO_REGION, errors="ignore") if len(table) > 1 else table


def _ecc_cost(results: Results) -> list[dict[str, Any]]:
    """What each function pays for ECC, at the default clocks."""
    modes = {
        v.ecc: v for v in results.variants if v.params == results.variant.params and v.has_plan
    }
    if not modes.keys() >= {True, False}:
        return []
    on, off = _at_default(modes[True]).align(_at_default(modes[False]), join="inner")
    cost = pd.DataFrame({"function": on.index}, on.index)
    for name in ("time", "energy"):
        cost[f"extra_{name}"] = np.expm1(on[name] - off[name])
        cost[f"extra_{name}_error"] = Z95 * np.sqrt(
            on[f"{name}_variance"] + off[f"{name}_variance"]
        )
    rows: list[dict[str, Any]] = json.loads(cost.to_json(orient="records", double_precision=5))
    return rows
