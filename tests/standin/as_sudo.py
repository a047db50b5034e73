"""Run Python where every user can read it, though it may be installed in root's home.

Start it with `unshare --mount`. Each closed folder on the way is covered with an empty one that
holds the installation alone, and only these processes see that.
"""

import os
import subprocess
import sys
from pathlib import Path


def closed_folders():
    """And what is needed from inside each."""
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix)}
    needed.add(Path(__file__).resolve().parents[2])
    found = {}
    for path in sorted(needed):
        if closed := [each for each in path.parents if not each.stat().st_mode & 0o001]:
            found.setdefault(closed[-1], []).append(path)
    return found


if __name__ == "__main__":
    assert Path("/proc/self/ns/mnt").readlink() != Path(f"/proc/{os.getppid()}/ns/mnt").readlink()
    os.umask(0o022)
    for folder, paths in closed_folders().items():
        opened = {path: os.open(path, os.O_PATH) for path in paths}
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", folder], check=True)
        for path, file in opened.items():
            path.mkdir(parents=True, exist_ok=True)
            source = f"/proc/{os.getpid()}/fd/{file}"
            subprocess.run(["mount", "--no-canonicalize", "--bind", source, path], check=True)
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
