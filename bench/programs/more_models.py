"""More scientific programs for `race --suite`: loops that depend on data, and irregular work.

The last three need Diffrax, Optimistix and NumPyro, which they use as a user would.
"""

import importlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from models import Model, full_rank
from suite import Size, Tree, integers, normal, uniform


def long_convolution(size: Size) -> Model:
    n = 20_014  # Twice a prime.

    def run(x: Array, taps: Array) -> Array:
        return jnp.fft.irfft(jnp.fft.rfft(x, n) * jnp.fft.rfft(taps, n), n)

    return Model(run, (normal(size.pick(16, 512), n // 2), normal(n // 2)), 1e-3)


def tiny_systems(size: Size) -> Model:
    def run(a: Array, b: Array) -> Tree:
        square = jnp.matmul(a, a.mT, precision="highest") + jnp.eye(4)
        return jnp.linalg.solve(square, b), jnp.linalg.cholesky(square)

    count = size.pick(20_000, 200_000)
    return Model(run, (normal(count, 4, 4), normal(count, 4, 1)), 1e-3)


def line_search(size: Size) -> Model:
    """Newton's method on a function with a diagonal Hessian, halving each step that is too long."""

    def run(target: Array) -> Array:
        def loss(x: Array) -> Array:
            return jnp.sqrt(1 + (x - target) ** 2).sum()

        def step(x: Array) -> Array:
            direction = -(x - target) * (1 + (x - target) ** 2)
            before = loss(x)
            length = lax.while_loop(
                lambda t: loss(x + t * direction) > before, lambda t: t / 2, 1.0
            )
            return x + length * direction

        def is_far(state: Tree) -> Array:
            return (state[0] < 200) & (abs(state[1] - target).max() > 1e-2)

        start = 0, jnp.zeros_like(target)
        return lax.while_loop(is_far, lambda state: (state[0] + 1, step(state[1])), start)[1]

    return Model(run, (uniform(size.pick(1001, 1001), low=-9, high=9),), 2e-2)


def relaxation(size: Size) -> Model:
    """A `while` over a large grid, whose condition reduces that."""

    def run(source: Array) -> Array:
        def step(state: Tree) -> Tree:
            u = jnp.pad(state[0], 1)
            return (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 5 + source, state[0]

        def has_moved(state: Tree) -> Array:
            return abs(state[0] - state[1]).max() > 1e-4

        return lax.while_loop(has_moved, step, (source, jnp.zeros_like(source)))[0]

    return Model(run, (normal(*size.pick((701, 693), (4001, 3993))),), 1e-3)


def message_passing(size: Size) -> Model:
    nodes, edges = size.pick((5003, 80_021), (200_003, 3_000_017))

    def run(x: Array, senders: Array, receivers: Array) -> Array:
        scores = (x[senders] * x[receivers]).sum(-1) / 8
        weights = jnp.exp(scores - jax.ops.segment_max(scores, receivers, nodes)[receivers])
        weights /= jax.ops.segment_sum(weights, receivers, nodes)[receivers]
        return jax.ops.segment_sum(weights[:, None] * x[senders], receivers, nodes)

    ends = integers(edges, high=nodes), integers(edges, high=nodes)
    return Model(run, (normal(nodes, 60), *ends), 1e-3)


def nearest_centres(size: Size) -> Model:
    def run(x: Array, centres: Array) -> Array:
        distances = (centres * centres).sum(-1) - 2 * x @ centres.T
        return centres[distances.argmin(-1)]

    points = size.pick(20_011, 1_000_003)
    return Model(run, (normal(points, 50), normal(size.pick(100, 250), 50)), 0.1)


def depthwise_with_norm(size: Size) -> Model:
    def loss(filters: Array, x: Array) -> Array:
        for taps in filters:
            x = lax.conv_general_dilated(
                x, taps, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), x.shape[-1]
            )
            x = jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5))
        return (x[:, ::2] ** 2).mean()

    images = normal(size.pick(4, 64), 57, 55, 96)
    return Model(jax.grad(loss), (normal(3, 3, 3, 1, 96), images), 2e-2)


def neural_ode_gradient(size: Size) -> Model:
    diffrax = importlib.import_module("diffrax")

    def loss(w: Tree, y: Array) -> Array:
        term = diffrax.ODETerm(lambda _t, y, w: jnp.tanh(y @ w[0]) @ w[1])
        controller = diffrax.PIDController(rtol=1e-3, atol=1e-5)
        solution = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 10, 0.1, y, args=w, stepsize_controller=controller
        )
        return jnp.mean(solution.ys**2)

    return Model(jax.grad(loss), ((full_rank(16, 64), full_rank(64, 16)), normal(32, 16)), 5e-2)


def minimisation(size: Size) -> Model:
    optimistix = importlib.import_module("optimistix")

    def run(x: Array) -> Array:
        def rosenbrock(x: Array, _: None) -> Array:
            return (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

        solver = optimistix.BFGS(rtol=1e-5, atol=1e-5)
        return jnp.asarray(optimistix.minimise(rosenbrock, solver, x, max_steps=2000).value)

    return Model(run, (uniform(30, low=0, high=2),), 1e-2)


def nuts(size: Size) -> Model:
    numpyro = importlib.import_module("numpyro")
    hmc = importlib.import_module("numpyro.infer.hmc")

    def run(x: Array, y: Array) -> Array:
        def model() -> None:
            w = numpyro.sample("w", numpyro.distributions.Normal(jnp.zeros(x.shape[1])))
            numpyro.sample("y", numpyro.distributions.Normal(x @ w), obs=y + x.sum(-1))

        sampler = numpyro.infer.MCMC(
            hmc.NUTS(model), num_warmup=100, num_samples=100, progress_bar=False
        )
        sampler.run(jax.random.key(0))
        return jnp.mean(sampler.get_samples()["w"], 0)

    return Model(run, (normal(2000, 10), normal(2000)), 5e-2)


WORKLOADS: list[Callable[[Size], Model]] = [
    long_convolution,
    tiny_systems,
    line_search,
    relaxation,
    message_passing,
    nearest_centres,
    depthwise_with_norm,
    neural_ode_gradient,
    minimisation,
    nuts,
]
