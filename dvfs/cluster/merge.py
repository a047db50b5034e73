"""A whole job, from its nodes' digests. Each physical sensor counts once."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dvfs.cluster.digest import Digest
from dvfs.devices.absent import NO_GPU
from dvfs.settings import AXES

HOST_PARTS = ("cpu", "memory", "other")
MIN_OTHER_S = 1.0  # ten steps of the node's sensor
PER_CALL = ("time_s", "energy_j", "inclusive_time_s", "inclusive_energy_j")
ERRORS = ("time_error_s", "energy_error_j")


def _shares(sensors: Sequence[Hashable], digests: Sequence[Digest]) -> list[float]:
    """What part of each record counts, where several records are of one sensor at one time."""
    spans: defaultdict[Hashable, list[tuple[float, float]]] = defaultdict(list)
    for sensor, digest in zip(sensors, digests, strict=True):
        spans[sensor].append((digest["epoch_s"], digest["epoch_s"] + digest["time_s"]))
    shares = {}
    for sensor, each in spans.items():
        covered_s, until_s = 0.0, -math.inf
        for start_s, end_s in sorted(each):
            covered_s += max(end_s - max(start_s, until_s), 0)
            until_s = max(until_s, end_s)
        shares[sensor] = covered_s / (sum(end - start for start, end in each) or math.inf) or 1.0
    return [shares[sensor] for sensor in sensors]


def _total(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    total = float(np.array(list(values), float).sum())
    return None if math.isnan(total) else total


def _sums(groups: Any) -> Any:
    """Unknown if any part is. Before pandas 3, a grouped sum has no `skipna`."""
    return groups.sum().where(groups.count().eq(groups.size(), axis=0))


def _stack(tables: list[dict[str, list[Any]]], length_of: str) -> pd.DataFrame:
    """One frame from thousands of small tables. `owner` numbers them."""
    columns = {name: [cell for table in tables for cell in table[name]] for name in tables[0]}
    owner = np.repeat(np.arange(len(tables)), [len(table[length_of]) for table in tables])
    return pd.DataFrame(columns).assign(owner=owner)


class Merged:
    def __init__(self, digests: list[Digest]) -> None:
        self.digests = digests
        self.gpu_digests = [(digest, gpu) for digest in digests for gpu in digest["gpus"]]
        real = [(digest, gpu) for digest, gpu in self.gpu_digests if gpu["uuid"] != NO_GPU]
        self.gpu_digests, self.has_gpus = real or self.gpu_digests, bool(real)
        sensors = [(node["host"], gpu["card"] or gpu["uuid"]) for node, gpu in self.gpu_digests]
        self.gpu_shares = _shares(sensors, [node for node, _ in self.gpu_digests])
        self.host_shares = _shares([digest["host"] for digest in digests], digests)
        self.includes_cpu = any(gpu["includes_cpu"] for _, gpu in self.gpu_digests)
        self.time_s: float = max(digest["time_s"] for digest in digests)  # of the slowest rank

    @cached_property
    def gpus(self) -> pd.DataFrame:
        rows = [
            (node["host"], gpu["number"], gpu["uuid"], gpu["name"], gpu["ranks"], node["time_s"])
            for node, gpu in self.gpu_digests
        ]
        table = pd.DataFrame(rows, columns=["host", "gpu", "uuid", "name", "ranks", "time_s"])
        joules = np.array([gpu["energy_j"] for _, gpu in self.gpu_digests], float)
        return table.assign(energy_j=joules * self.gpu_shares)

    @cached_property
    def gpu_count(self) -> int:
        return len(self.gpus.drop_duplicates(["host", "uuid"]))

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """Joules by part. `other_j` is the node less the rest, and NaN is not measured."""
        rows = [
            {"host": digest["host"], "time_s": digest["time_s"]}
            | {"installed": digest["installed_gpus"], "cpus": digest["holds_all_cpus"]}
            | {
                f"{part}_j": digest["power_w"].get(part, np.nan) * digest["time_s"] * share
                for part in ("cpu", "memory", "node")
            }
            for digest, share in zip(self.digests, self.host_shares, strict=True)
        ]
        hosts = pd.DataFrame(rows).groupby("host", sort=False)
        table: pd.DataFrame = _sums(hosts[["cpu_j", "memory_j", "node_j"]])
        on_host = self.gpus.groupby("host", sort=False)
        count = on_host["uuid"].nunique().reindex(table.index, fill_value=0) * self.has_gpus
        on_gpus_j = _sums(on_host["energy_j"]).reindex(table.index, fill_value=0.0)
        gpu_j = on_gpus_j if self.has_gpus else np.nan
        if self.includes_cpu:
            table["cpu_j"] = np.nan
        parts_j = table[["cpu_j", "memory_j"]].sum(axis=1) + (gpu_j if self.has_gpus else 0.0)
        return table.assign(
            time_s=hosts["time_s"].max(),
            gpus=count,
            is_whole=(count >= hosts["installed"].max()) & hosts["cpus"].all(),
            gpu_j=gpu_j,
            other_j=table["node_j"] - parts_j,
        ).reset_index()[
            [
                "host",
                "gpus",
                "is_whole",
                "time_s",
                "gpu_j",
                "cpu_j",
                "memory_j",
                "other_j",
                "node_j",
            ]
        ]

    @cached_property
    def parts_j(self) -> dict[str, float | None]:
        return {part: _total(self.nodes[f"{part}_j"]) for part in ("gpu", *HOST_PARTS, "node")}

    @cached_property
    def host_parts(self) -> list[str]:
        """Those that every node has measured."""
        return [part for part in HOST_PARTS if self.parts_j[part] is not None]

    @property
    def energy_j(self) -> float | None:
        """Of the GPUs; or of the host, where there are none."""
        if self.has_gpus:
            return self.parts_j["gpu"]
        return _total(self.parts_j[part] for part in self.host_parts) if self.host_parts else None

    def host_power_w(self) -> float | None:
        """For each GPU."""
        host_j = _total(self.parts_j[part] for part in self.host_parts)
        gpu_s = float(self.nodes["gpus"] @ self.nodes["time_s"])
        return host_j / gpu_s if host_j and host_j > 0 and gpu_s else None

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Ranks that share a GPU get equal parts of its energy."""
        joules: defaultdict[int, list[float]] = defaultdict(list)
        gpus: defaultdict[int, list[int]] = defaultdict(list)
        for gpu, ranks, energy_j in self.gpus[["gpu", "ranks", "energy_j"]].itertuples(index=False):
            for rank in ranks if self.has_gpus else ():
                joules[rank].append(energy_j / len(ranks))
                gpus[rank].append(gpu)
        rows = [
            {
                "rank": (rank := each["rank"]),
                "host": digest["host"],
                "gpus": gpus[rank],
                "time_s": each["time_s"],
                "region_s": sum(each["seconds"]),
                "gpu_j": sum(joules[rank]) if rank in joules else np.nan,
            }
            for digest in self.digests
            for each in digest["ranks"]
        ]
        table = pd.DataFrame(rows).astype({"time_s": float})
        return table.drop_duplicates("rank").sort_values("rank", ignore_index=True)

    @cached_property
    def rank_functions(self) -> pd.DataFrame:
        """Each rank's calls of each function, and its time in all of them."""
        ranks = [each for digest in self.digests for each in digest["ranks"]]
        tables = [
            {"function": each["functions"], "calls": each["calls"], "time_s": each["seconds"]}
            for each in ranks
        ]
        table = _stack(tables, "function").astype({"calls": int, "time_s": float})
        table.insert(0, "rank", np.array([each["rank"] for each in ranks])[table.pop("owner")])
        return table

    @cached_property
    def imbalance(self) -> pd.DataFrame:
        """By function: how much longer its slowest rank takes than the mean rank, and which."""
        table = self.rank_functions
        times_s = table.groupby("function", sort=False)["time_s"]
        mean_s = times_s.sum() / max(table["rank"].nunique(), 1)  # of those with regions
        slowest = table["rank"][times_s.idxmax()].to_numpy()
        return pd.DataFrame({"imbalance": times_s.max() / mean_s - 1, "slowest_rank": slowest})

    @cached_property
    def gpu_functions(self) -> pd.DataFrame:
        """The profile of each GPU. `owner` is its row of `gpus`."""
        table = _stack([gpu["functions"] for _, gpu in self.gpu_digests], "function")
        numbers = table.columns.difference(["function", "together_with", "owner"])
        table = table.astype(dict.fromkeys(numbers, float))
        shares = np.array(self.gpu_shares)[table["owner"]]
        for column in ("energy_j", "inclusive_energy_j", "energy_error_j", "power_w"):
            table[column] *= shares
        return table

    @cached_property
    def profile(self) -> pd.DataFrame:
        """Means over every call on every GPU, so that calls × energy add up to the job's."""
        rows = self.gpu_functions
        by_name = rows.groupby("function", sort=False)
        calls = by_name["calls"].sum()
        weighted = rows[[*PER_CALL, *ERRORS]].mul(rows["calls"], axis=0)
        weighted[list(ERRORS)] **= 2
        sums: pd.DataFrame = _sums(weighted.groupby(rows["function"], sort=False))
        sums[list(ERRORS)] **= 0.5
        table = sums.div(calls, axis=0).assign(calls=calls, measured_calls=calls)
        clocks = ["achieved_core_mhz", "achieved_mem_mhz"]
        table = table.join(by_name[list(AXES)].first()).join(by_name[clocks].median().round())
        table["throttled"] = by_name["throttled"].max().astype("boolean")
        partners = rows["together_with"].where(rows["together_with"] != "")
        table["together_with"] = partners.groupby(rows["function"]).first().fillna("")
        table["power_w"] = by_name["power_w"].mean()
        host = (
            self._host_by_function(table["time_s"], calls).reindex(table.index).div(calls, axis=0)
        )
        if not self.has_gpus and len(host.columns):
            table["energy_j"] = host.sum(axis=1, skipna=False)
            table["power_w"] = np.nan
        table["power_w"] = (table["energy_j"] / table["time_s"]).fillna(table["power_w"])
        table["edp_js"] = table["time_s"] * table["energy_j"]
        whole = dict.fromkeys([*AXES[:2], *clocks], "Int64")
        table = table.astype(whole | {"calls": int, "measured_calls": int})
        table = table[rows.columns.drop(["function", "explored_s", "owner"])].join(host)
        if len(self.ranks) > 1:
            table = table.join(self.imbalance.astype({"slowest_rank": "Int64"}))
        longest = (table["time_s"].fillna(0) * calls).sort_values(ascending=False, kind="stable")
        return table.loc[longest.index].reset_index()

    def _host_by_function(
        self, call_s: "pd.Series[float]", calls: "pd.Series[float]"
    ) -> pd.DataFrame:
        sums: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        for digest, share in zip(self.digests, self.host_shares, strict=True):
            for part, functions in digest["host_j"].items():
                for name, joules in functions.items():
                    # Each trace of a host saw the whole node, and took out its own GPUs alone.
                    whole_j = digest["host_j"]["node"][name] if part == "rest" else joules
                    sums[part][name] += whole_j * share - (whole_j - joules)
        table = pd.DataFrame(sums, dtype=float)
        if "other" in self.host_parts and "rest" in table:
            known = [part for part in self.host_parts if part != "other"]
            other_j = table["rest"] - table[known].sum(axis=1)
            # For a short call this small difference of large fits is noise. Those share theirs.
            is_short = call_s.reindex(table.index) < MIN_OTHER_S
            spent_s = (call_s * calls).reindex(table.index)[is_short]
            table["other"] = other_j.mask(
                is_short, other_j[is_short].sum() * spent_s / spent_s.sum()
            )
        return table[[part for part in self.host_parts if part in table]].add_suffix("_energy_j")

    @cached_property
    def discrepancies(self) -> list[dict[str, Any]]:
        """Summed over the nodes that have both sensors."""
        rows = [row for digest in self.digests for row in digest["discrepancies"]]
        if not rows:
            return []
        sums = pd.DataFrame(rows).groupby(["part", "sensor", "other_sensor"], sort=False).sum()
        sums["discrepancy"] = sums["other_energy_j"] / sums["energy_j"] - 1
        return [
            {str(k): v for k, v in row.items()} for row in sums.reset_index().to_dict("records")
        ]

    def gaps(self) -> Iterator[tuple[str, list[Any]]]:
        """What makes the results partial, and the ranks or hosts that it concerns."""
        statuses = {int(r): s for digest in self.digests for r, s in digest["statuses"].items()}
        size = max((digest["size"] or 1) for digest in self.digests)
        if size == 1 and not statuses:
            return
        ranks = [each for digest in self.digests for each in digest["ranks"]]
        recorded = {each["rank"] for each in ranks} | statuses.keys()
        failed = {rank for rank, status in statuses.items() if status != 0}
        failed |= {each["rank"] for each in ranks if each["was_cut_short"]}
        found: dict[str, list[Any]] = {
            "failed": sorted(failed),
            "missing": [rank for rank in range(size) if rank not in recorded],
            "unfinished": [digest["host"] for digest in self.digests if not digest["has_ended"]],
        }
        yield from ((kind, which) for kind, which in found.items() if which)
