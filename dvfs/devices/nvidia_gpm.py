"""How busy a GPU's arithmetic pipes and memory are, from NVML's GPM counters (Hopper and later)."""

import math
import time
from functools import cached_property
from typing import Any

import pynvml

from dvfs.devices.base import Channel

METRICS = {
    Channel.FLOP_SHARE: (5, 11, 12, 13),  # tensor, FP64, FP32, FP16
    Channel.BANDWIDTH_SHARE: (10,),
}
IDS = [metric for metrics in METRICS.values() for metric in metrics]
MIN_INTERVAL_S = 0.101  # NVML wants two samples over 100 ms apart


class Gpm:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.sampled_s = -math.inf
        self.has_earlier = False
        self.percent: dict[int, float] = {}

    @cached_property
    def buffers(self) -> list[Any]:
        """The earlier sample and the later, kept until the process ends. Empty without GPM."""
        try:
            if pynvml.nvmlGpmQueryDeviceSupport(self.handle).isSupportedDevice:
                return [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        except pynvml.NVMLError:
            pass
        return []

    def read(self, channel: Channel) -> float | None:
        """Between the last two samples. A read that follows another closely shares its sample."""
        if self.buffers and time.monotonic() - self.sampled_s > MIN_INTERVAL_S:
            self._sample()
        known = [self.percent[metric] for metric in METRICS[channel] if metric in self.percent]
        return min(max(known) / 100, 1.0) if known else None

    def _sample(self) -> None:
        had_earlier, self.has_earlier, self.percent = self.has_earlier, False, {}
        self.buffers.reverse()
        try:
            pynvml.nvmlGpmSampleGet(self.handle, self.buffers[1])
            self.has_earlier = True
            if had_earlier:
                self.percent = self._compare()
        except pynvml.NVMLError:  # as while a profiler holds the counters
            pass
        self.sampled_s = time.monotonic()

    def _compare(self) -> dict[int, float]:
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(IDS)
        request.sample1, request.sample2 = self.buffers
        metrics = request.metrics[: len(IDS)]
        for metric, number in zip(metrics, IDS, strict=True):
            metric.metricId = number
        pynvml.nvmlGpmMetricsGet(request)
        return {m.metricId: m.value for m in metrics if not m.nvmlReturn and m.value >= 0}
