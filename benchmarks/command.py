"""`opik-verify` as a whole process, beside a process that only imports pandas."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tables import fastest, synthetic_table


def run(*words: object) -> None:
    # A verdict other than ship exits with 1.
    if subprocess.run(list(map(str, words)), stdout=subprocess.DEVNULL).returncode > 1:
        raise SystemExit(f"{words} failed.")


def main() -> None:
    command = Path(sys.executable).with_name("opik-verify")
    pandas = fastest(run, sys.executable, "-c", "import pandas")[0]
    print(f"import pandas {pandas:.2f} s (target: --demo in at most 2.5x)")
    with tempfile.TemporaryDirectory() as folder:
        calls = {"--demo": ["--demo"], "--demo --html": ["--demo", "--html", f"{folder}/v.html"]}
        for rows in (1_000, 1_000_000):
            paths = [Path(folder, f"{rows}-{side}.csv") for side in ("baseline", "candidate")]
            for seed, path in enumerate(paths):
                synthetic_table(rows // 2, seed, outputs=True).to_csv(path, index=False)
            calls[f"two CSV files, {rows:,} rows"] = paths
        for name, words in calls.items():
            wall = fastest(run, command, *words)[0]
            print(f"  {name:30} {wall:5.2f} s  {wall / pandas:4.1f}x")


if __name__ == "__main__":
    main()
