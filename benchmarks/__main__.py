"""Every timing, one after another: `python -m benchmarks [FOLDER of real pairs]`."""

import subprocess
import sys

NAMES = ("server", "engine", "tables", "opik_offline", "receipt", "analysis", "command", "widget")

for name, *arguments in (*([name] for name in NAMES), ["interfaces", *sys.argv[1:]]):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
