"""A stand-in `nvidia-smi`, as root runs it: the setters only."""

import os
import sys
import time

from standin.gpu import Gpu, attach

_, _, uuid, option, *value = sys.argv
gpu = Gpu(attach("libnvidia-ml.so.1", os.environ["STANDIN_STATE"]), int(uuid[4]))
time.sleep(gpu.switch_delay_s)
if option.endswith("mc") and not gpu.mem_switches:
    print(f"Setting locked Memory clocks is Not Supported for GPU {uuid}.\nAll done.")
    sys.exit(0)
knob = {"gc": "core_lock_mhz", "mc": "mem_lock_mhz", "pl": "limit_w"}[option[-2:]]
gpu.request(knob, int(value[0].split(",")[-1]) if value else 0)
gpu.request("writes", gpu.writes + 1)
print("All done.")
