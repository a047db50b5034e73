"""Prints when its own work could begin: first_line.py TOOL"""

import sys
import time

if sys.argv[1] == "zeus":
    monitor = __import__("zeus.monitor").monitor.ZeusMonitor(cpu_indices=[])
    monitor.begin_window("all", False)
print(f'{{"at_s": {time.monotonic()}}}')
