import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxsid
from jaxsid import Derivatives, Polynomial, Result, fit_many


def test_unequal_records_in_chunks_with_their_own_masks_and_a_bad_member(x64):
    generator = np.random.default_rng(0)
    records = [generator.normal(size=(2, length, 2)) for length in (9, 20, 14, 20, 7)]
    records[1][0, 3, 1] = np.inf
    masks = generator.random((5, 3, 2)) < 0.7
    batch = jaxsid.stack_records([Derivatives(*record) for record in records])
    model = jaxsid.Unstructured(Polynomial(2, 1))
    solutions = fit_many(model, batch, jaxsid.LeastSquares(), mask=masks, chunk=2)
    assert solutions.result.tolist() == [0, Result.nonfinite, 0, 0, 0]
    for index in (0, 2, 3, 4):
        xs, dxs = records[index]
        design = np.column_stack([np.ones(len(xs)), xs])
        expected = [np.linalg.lstsq(design * masks[index, :, i], dxs[:, i])[0] for i in range(2)]
        np.testing.assert_allclose(solutions.model.coefficients[index].T, expected, atol=1e-12)


class Spring(eqx.Module):
    stiffness: jax.Array
    power: int = 2

    def __call__(self, x):
        return (self.stiffness * x[0] ** self.power + x[1] ** 2) / 2


def test_each_record_may_have_its_own_model():
    stiffness = np.array([1.0, 4.0, 9.0])
    xs = np.random.default_rng(0).normal(size=(3, 10, 2))
    dxs = 0.5 * np.stack([xs[..., 1], -stiffness[:, None] * xs[..., 0]], axis=-1)
    models = eqx.filter_vmap(lambda k: jaxsid.Conservative(Spring(k), Polynomial(2, 0)))(stiffness)
    fitted = fit_many(models, Derivatives(xs, dxs), jaxsid.Lyapunov()).model
    np.testing.assert_allclose(fitted.coefficients, 0.5, rtol=1e-5)
    fields = eqx.filter_jit(eqx.filter_vmap(lambda model, x: model(x)))(fitted, xs[:, 0])
    np.testing.assert_allclose(fields, dxs[:, 0], rtol=1e-5)
    with pytest.raises(jaxsid.DataError, match="hold 2 records"):
        fit_many(models, Derivatives(xs[:2], dxs[:2]), jaxsid.Lyapunov())
    with pytest.raises(jaxsid.DataError, match="records, samples, dim"):
        fit_many(models, Derivatives(xs[0], dxs[0]), jaxsid.Lyapunov())


def run_script(*argument_lists):
    command = [sys.executable, Path(__file__).with_name("devices_script.py")]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen([*command, *arguments], env=environment, stdout=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            assert process.communicate(timeout=240)[0].endswith("equal\n")
            assert process.returncode == 0
    finally:
        for process in processes:
            process.kill()


def test_four_devices_give_the_answers_of_one():
    run_script([])


def test_two_processes_give_the_answers_of_one():
    # Gloo listens on the address of the host's name, and JAX has no setting for it.
    addresses = [entry[4][0] for entry in socket.getaddrinfo(socket.gethostname(), None)]
    if not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        pytest.skip("the collectives would listen beyond loopback on this host")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    run_script([port, "0"], [port, "1"])
