"""A sysfs tree on disk, with host sensors that follow a known truth.

    tree = Sysfs(tmp_path / "sys", cpu_w=120, memory_w=30, other_w=50).rapl().cray()
    tree.advance(2.0)          # by hand, or
    with tree:                 # with the clock, from a thread
        ...
    tree.truth_j("cpu")        # also "memory", "other", "gpu" and "node"

Each update replaces its file whole, so no reader sees half a number. To see the next value a
reader opens the file again.
"""

import threading
import time
from pathlib import Path

RAPL_RANGE_UJ = 262_143_328_850
START_J = 1000  # counters have been running since boot
CRAY_STEP_S = 0.1


class Sysfs:
    def __init__(self, root, cpu_w=120.0, memory_w=30.0, other_w=50.0, gpu_j=None, tick_s=0.01):
        """`watts` may be changed at any time. `gpu_j()` gives the joules of the node's cards so
        far: a number, or a list with one for each card."""
        self.root, self.tick_s = Path(root), tick_s
        self.watts = {"cpu": cpu_w, "memory": memory_w, "other": other_w}
        self.elapsed_s = 0.0
        self._gpu_j = gpu_j or list
        self._joules = dict.fromkeys(self.watts, 0.0)
        self._updates, self._denied = [], set()
        self._stop = threading.Event()

    def cards_j(self):
        joules = self._gpu_j()
        return list(joules) if isinstance(joules, list | tuple) else [joules]

    def truth_j(self, part):
        """Since the tree was made, as of its last update."""
        if part == "gpu":
            return sum(self.cards_j())
        if part == "node":
            return sum(self._joules.values()) + self.truth_j("gpu")
        return self._joules[part]

    def advance(self, seconds):
        self.elapsed_s += seconds
        for part, watts in self.watts.items():
            self._joules[part] += watts * seconds
        for update in self._updates:
            update()

    def __enter__(self):
        self._stop.clear()
        self._thread = threading.Thread(target=self._run, args=[time.monotonic()], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self, last_s):
        while not self._stop.wait(self.tick_s):
            now_s = time.monotonic()
            self.advance(now_s - last_s)
            last_s = now_s

    def write(self, name, value):
        path = self.root / name
        if self._denied and path.resolve() in self._denied:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / ".draft"
        draft.write_text(f"{value}\n")
        draft.replace(path)

    def deny(self, pattern):
        """Take away the permission to read. It does not hold root back."""
        for path in self.root.glob(pattern):
            self._denied.add(path.resolve())
            path.chmod(0)

    def _add(self, update):
        self._updates.append(update)
        update()
        return self

    def rapl(self, sockets=2, dram=True, range_uj=RAPL_RANGE_UJ, range_file=True, extras=False):
        """`extras` adds the zones that must not count: core, psys and the mmio mirror."""
        zones = {}  # folder: name, parts, share
        for n in range(sockets):
            package = f"intel-rapl/intel-rapl:{n}"
            zones[package] = f"package-{n}", ["cpu"], 1 / sockets
            if dram:
                zones[f"{package}/intel-rapl:{n}:1"] = "dram", ["memory"], 1 / sockets
            if extras:
                zones[f"{package}/intel-rapl:{n}:0"] = "core", ["cpu"], 0.7 / sockets
                zones[f"intel-rapl-mmio/intel-rapl-mmio:{n}"] = zones[package]
        if extras:
            zones[f"intel-rapl/intel-rapl:{sockets}"] = "psys", ["cpu", "memory", "other"], 1
        base, links = "devices/virtual/powercap", self.root / "class/powercap"
        links.mkdir(parents=True)
        for zone, (name, _, _) in zones.items():
            self.write(f"{base}/{zone}/name", name)
            if range_file:
                self.write(f"{base}/{zone}/max_energy_range_uj", range_uj)
            (links / Path(zone).name).symlink_to(f"../../{base}/{zone}")

        def update():
            for zone, (_, parts, share) in zones.items():
                joules = START_J + share * sum(map(self.truth_j, parts))
                self.write(f"{base}/{zone}/energy_uj", round(joules * 1e6) % range_uj)

        return self._add(update)

    def cray(self, timestamps=True, sockets=0, memory=True):
        """`sockets` adds cpu0_energy and so on, as GH200 nodes do."""
        folder = "cray/pm_counters"
        for name, value in {"raw_scan_hz": 10, "generation": 3, "power_cap": "0 W"}.items():
            self.write(f"{folder}/{name}", value)
        last = {"step": -1}

        def update():
            step = int(self.elapsed_s / CRAY_STEP_S + 1e-6)
            if step == last["step"]:
                return
            joules = {"": self.truth_j("node"), "cpu_": self.truth_j("cpu")}
            joules |= {"memory_": self.truth_j("memory")} if memory else {}
            joules |= {f"cpu{n}_": self.truth_j("cpu") / sockets for n in range(sockets)}
            joules |= {f"accel{n}_": card_j for n, card_j in enumerate(self.cards_j())}
            stamp = f" {time.time_ns() // 1000} us" if timestamps else ""
            for prefix, now_j in joules.items():
                if prefix in last:
                    watts = (now_j - last[prefix]) / (self.elapsed_s - last["at_s"])
                else:
                    watts = self.watts.get(prefix[:-1], sum(self.watts.values()))
                self.write(f"{folder}/{prefix}energy", f"{int(START_J + now_j)} J{stamp}")
                self.write(f"{folder}/{prefix}power", f"{round(watts)} W{stamp}")
            self.write(f"{folder}/freshness", step)
            last.update(joules, step=step, at_s=self.elapsed_s)

        return self._add(update)

    def amd_energy(self, sockets=2):
        chip = "class/hwmon/hwmon1"
        self.write(f"{chip}/name", "amd_energy")
        shares = {"Ecore000": 0.1, "Ecore001": 0.1}
        shares |= {f"Esocket{n}": 1 / sockets for n in range(sockets)}
        for n, label in enumerate(shares, 1):
            self.write(f"{chip}/energy{n}_label", label)

        def update():
            for n, share in enumerate(shares.values(), 1):
                joules = START_J + share * self.truth_j("cpu")
                self.write(f"{chip}/energy{n}_input", round(joules * 1e6))

        return self._add(update)

    def grace(self, sockets=1, gpu_w=300.0):
        """Power only, on chips that have no name. `gpu_w` is each module's GPU."""
        rails = {"Module": (1, gpu_w), "Grace": (1, 0), "CPU": (0.8, 0), "SysIO": (0.05, 0)}
        chips = {}
        for n in range(sockets):
            for rail, mix in rails.items():
                chip = f"class/hwmon/hwmon{len(chips) + 2}/device"
                self.write(f"{chip}/power1_oem_info", f"{rail} Power Socket {n}")
                chips[chip] = mix

        def update():
            for chip, (share, extra_w) in chips.items():
                watts = share * self.watts["cpu"] / sockets + extra_w
                self.write(f"{chip}/power1_average", round(watts * 1e6))

        return self._add(update)
