"""What the parts of a node and their sensors are called. It loads no library."""

PART_NAMES = {"gpu": "GPU", "cpu": "CPU", "memory": "memory", "other": "other", "node": "node"}
SOURCE_NAMES = {"rapl": "RAPL", "cray": "Cray", "hwmon": "hwmon"}
