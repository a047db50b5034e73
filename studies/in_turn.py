"""For perun_sensors.py: run commands in turn, each in a region, and none of them attached.

The argument is a JSON object of region names and commands.
"""

import json
import os
import subprocess
import sys

import dvfs

if __name__ == "__main__":
    detached = {name: value for name, value in os.environ.items() if name != "DVFS_SESSION"}
    for region, command in json.loads(sys.argv[1]).items():
        try:
            with dvfs.region(region):
                subprocess.run(command, env=detached, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"{region}: error: {error}")
