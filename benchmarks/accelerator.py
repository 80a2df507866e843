"""Run the tests and the benchmarks on JAX's default device, be it a GPU, a TPU or the CPU."""

import os

from speed import commands, run_all

DEVICES = "import jax; print([device.device_kind for device in jax.devices()], jax.__version__)"

if __name__ == "__main__":
    # Tests start processes of their own, so none may claim all of a GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    run_all([["-c", DEVICES], ["-m", "pytest", "-q"], *commands(__doc__)])
