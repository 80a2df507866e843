"""Run the tests and every benchmark on JAX's default device, be it a GPU, a TPU or the CPU.

Any arguments, such as `--full`, go to the benchmarks.
"""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Tests start processes of their own, so none may claim all of a GPU's memory.
ENVIRONMENT = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
DEVICES = "import jax; print([device.device_kind for device in jax.devices()], jax.__version__)"

if __name__ == "__main__":
    scripts = sorted(
        path for path in HERE.glob("*.py") if path.stem not in ("accelerator", "measure")
    )
    commands = [
        ["-c", DEVICES],
        ["-m", "pytest", "-q"],
        *([path, *sys.argv[1:]] for path in scripts),
    ]
    failed = []
    for command in commands:
        title = " ".join(map(str, command))
        print(f"\n## {title}\n", flush=True)
        if subprocess.run([sys.executable, *command], cwd=HERE.parent, env=ENVIRONMENT).returncode:
            failed.append(title)
    sys.exit("failed: " + "; ".join(failed) if failed else 0)
