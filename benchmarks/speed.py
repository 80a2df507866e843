"""Time every feature: the kernels, `identify` and the command line."""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARTS = ["solvers", "simulation", "networks", "dependence", "features", "identify", "batches"]


def commands(description):
    """The scripts that the command line asks for, as arguments of `python`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--full", action="store_true", help="add the large inputs")
    options = parser.parse_args()
    return [[f"benchmarks/{part}.py", *["--full"] * options.full] for part in options.parts]


def run_all(commands):
    """Run each to its end, and fail if any did."""
    failed = []
    for command in commands:
        title = " ".join(["python", *command])
        print(f"\n## {title}\n", flush=True)
        if subprocess.run([sys.executable, *command], cwd=HERE.parent).returncode:
            failed.append(title)
    sys.exit("failed: " + "; ".join(failed) if failed else 0)


if __name__ == "__main__":
    run_all(commands(__doc__))
