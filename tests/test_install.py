"""The wheel, unpacked away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent


def test_the_wheel_has_one_name_and_sweeps_its_workload_in_an_empty_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        tops = {name.split("/")[0] for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall("site")
    assert tops == {"dvfs"}

    Path("empty").mkdir()
    words = "sweep --app sph.py --freqs 1005:1410:135 --out out -- --steps 16 --backend numpy"
    done = subprocess.run(
        [sys.executable, "-m", "dvfs", *words.split()],
        cwd="empty",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "comes with dvfs" in done.stderr and "SIMULATED" in done.stderr
    assert done.stdout.startswith("sph: 1,728 particles")
    policy = json.loads(Path("empty/out/policy.json").read_text())
    assert policy["simulated"] and len(policy["functions"]) == 9
    assert Path("empty/out/report.html").stat().st_size
