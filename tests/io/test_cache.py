import os
import subprocess
import sys

SCRIPT = """
import sys, jax, jaxsid
jax.jit(lambda x: x + 1)(1.0)
jaxsid.use_cache(sys.argv[1])
jax.jit(lambda x: x * 3)(1.0)
"""


def test_the_cache_can_be_turned_on_after_jax_has_compiled(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, check=True)
    assert len([*tmp_path.glob("*-cache")]) == 1
