"""Programs as JAX saves them, run by tensorctl, give what JAX's CPU gives."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.scipy import linalg, special

from tests.python import harness
from tests.python.compare import normal, run_on

Function = Callable[..., Any]
UNCHECKED = [export.DisabledSafetyCheck.custom_call("ALL")]


def tensorctl_run(folder: Path, program: bytes | str, *args: Any) -> list[Any]:
    path = folder / "program"
    path.write_bytes(program.encode() if isinstance(program, str) else program)
    command = [harness.DAEMON.with_name("tensorctl"), "run", path, "--output-dir", folder / "out"]
    for index, arg in enumerate(args):
        np.save(folder / f"{index}.npy", arg)
        command += ["--input", folder / f"{index}.npy"]
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return [np.load(result) for result in sorted((folder / "out").iterdir())]


def check(
    folder: Path, program: bytes | str, function: Function, *args: Any, tolerance: float = 2e-4
) -> None:
    expected = run_on("cpu", jax.jit(function), *args)
    for actual, right in zip(tensorctl_run(folder, program, *args), expected, strict=True):
        assert (actual.dtype, actual.shape) == (right.dtype, right.shape)
        np.testing.assert_allclose(actual, right, rtol=tolerance, atol=tolerance)


def exported(function: Function, *args: Any, platforms: tuple[str, ...] = ("cpu",)) -> Any:
    return export.export(jax.jit(function), platforms=platforms, disabled_checks=UNCHECKED)(*args)


def layer(x: Any, w: Any) -> Any:
    looped = lax.fori_loop(0, 3, lambda i, y: jnp.tanh(y @ w) + i, x)
    return looped[::-1, 1:], jnp.sort(x, axis=0).argmax(1), x.at[jnp.array([0, 2])].add(1)


def hlo_module_proto(function: Function, *args: Any) -> bytes:
    module = jax.jit(function).lower(*args).compiler_ir("hlo")
    return bytes(module.as_serialized_hlo_module_proto())


def hlo_proto(function: Function, *args: Any) -> bytes:
    module = hlo_module_proto(function, *args)
    size = [len(module) >> shift & 0x7F | 0x80 for shift in (0, 7)] + [len(module) >> 14]
    return bytes([0x0A, *size]) + module


FORMATS = {
    "HloModuleProto": hlo_module_proto,
    "HloProto": hlo_proto,
    "Exported": lambda *call: exported(*call).serialize(vjp_order=1),
    "several platforms": lambda *call: exported(
        *call, platforms=("tpu", "cuda", "cpu")
    ).serialize(),
    "their artifact": lambda *call: (
        exported(*call, platforms=("cuda", "cpu")).mlir_module_serialized
    ),
    "their text": lambda *call: exported(*call, platforms=("cuda", "cpu")).mlir_module(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format(name: str, tmp_path: Path) -> None:
    args = normal(5, 4), normal(4, 4)
    check(tmp_path, FORMATS[name](layer, *args), layer, *args)


@pytest.mark.parametrize("name", ["HloModuleProto", "HloProto", "Exported"])
def test_a_file_that_is_cut_short_is_refused(name: str, tmp_path: Path) -> None:
    args = normal(5, 4), normal(4, 4)
    with pytest.raises(RuntimeError, match=r"cut short|whole"):
        tensorctl_run(tmp_path, FORMATS[name](layer, *args)[:1001], *args)


def test_an_export_takes_the_arguments_that_it_does_not_use(tmp_path: Path) -> None:
    def function(_first: Any, x: Any, _third: Any, y: Any) -> Any:
        return x - y

    args = np.arange(3, dtype=np.int8), normal(4), normal(2, 2, dtype=np.complex64), normal(1)
    check(tmp_path, exported(function, *args).serialize(), function, *args)


def test_an_export_takes_the_branch_of_the_device(tmp_path: Path) -> None:
    def function(x: Any) -> Any:
        return lax.platform_dependent(x, cuda=jnp.cos, cpu=jnp.sin)

    program = exported(function, normal(4), platforms=("cuda", "cpu")).serialize()
    check(tmp_path, program, function, normal(4))


def convolve(x: Any) -> Any:
    return lax.conv(x[None, None], jnp.ones((1, 1, 3, 2)), (2, 1), "SAME")


def pool(x: Any) -> Any:
    return lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME")


def draw(x: Any) -> Any:
    keys = jax.random.key(1), jax.random.key(2, impl="rbg")
    return x + jax.random.uniform(keys[0], x.shape), jax.random.bits(keys[1], x.shape).shape[0]


SYMBOLIC: dict[str, Function] = {
    "elementwise": lambda x: jax.nn.softmax(x) * x.mean(),
    "reshape": lambda x: jnp.concatenate([x, x]).reshape(-1, 2).T,
    "iota": lambda x: x + jnp.arange(x.shape[0])[:, None] + jnp.tril(x),
    "pad": lambda x: jnp.pad(x, ((x.shape[0] // 2, 1), (0, x.shape[0] % 3))),
    "slice": lambda x: (x[1:], x[::2], x[-1]),
    "dynamic slice": lambda x: lax.dynamic_slice(x, (x[0].argmax(), 0), (x.shape[0] - 1, 2)),
    "gather": lambda x: (x[:, jnp.array([3, 0])], x[x[:, 0].argsort()]),
    "scatter": lambda x: x.at[:, jnp.array([3, 0])].add(1),
    "scan": lambda x: lax.scan(lambda c, row: (c + row[None] * x, row.sum()), x * 0, x),
    "cond": lambda x: lax.cond(x[0, 0] > 0, lambda: jnp.ones(x.shape), lambda: x.cumsum(0)),
    "top k": lambda x: (lax.top_k(x.T, x.shape[0] - 1), lax.approx_max_k(x.T, x.shape[0] - 1)),
    "convolution": convolve,
    "pooling": pool,
    "random": draw,
    "gradient": jax.grad(lambda x: jnp.tanh(x @ x.T).sum()),
    "solve": lambda x: jnp.linalg.solve(x @ x.T + jnp.eye(x.shape[0]), x),
}


def with_any_rows(function: Function) -> Any:
    shape = export.symbolic_shape("rows, 4", constraints=["rows >= 3"])
    return exported(function, jax.ShapeDtypeStruct(shape, np.float32))


@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_sizes_follow_the_arguments(name: str, tmp_path: Path) -> None:
    program = with_any_rows(SYMBOLIC[name])
    check(tmp_path, program.serialize(), SYMBOLIC[name], normal(5, 4))
    check(tmp_path, program.mlir_module(), SYMBOLIC[name], normal(8, 4))


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 4), "rows >= 3.*'rows' = 2"), ((5, 3), r"expected f32\[\?,4\]")]
)
def test_sizes_that_the_export_rules_out(shape: Any, message: str, tmp_path: Path) -> None:
    with pytest.raises(RuntimeError, match=message):
        tensorctl_run(tmp_path, with_any_rows(jnp.sin).serialize(), normal(*shape))


def hermitian(a: Any) -> Any:
    return a @ a.conj().mT + jnp.eye(a.shape[-2])


def rebuilt_svd(a: Any, **options: Any) -> Any:
    u, s, vh = lax.linalg.svd(a, **options)
    return s, u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]


def rebuilt_eigh(a: Any) -> Any:
    v, w = lax.linalg.eigh(jnp.triu(hermitian(a)), lower=False, symmetrize_input=False)
    return w, v * w[..., None, :] @ v.conj().mT


def rebuilt_eig(a: Any) -> Any:
    w, left, right = lax.linalg.eig(a[..., :4])
    return right * w[..., None, :] @ jnp.linalg.inv(right), jnp.abs(left).sum((-1, -2))


def rebuilt_schur(a: Any) -> Any:
    t, z = lax.linalg.schur(a[..., :4])
    return z @ t @ z.conj().mT


def solve_bands(a: Any) -> Any:
    lower, upper = a[..., 0].at[..., 0].set(0), a[..., 2].at[..., -1].set(0)
    return lax.linalg.tridiagonal_solve(lower, a[..., 1].at[..., 0].set(0), upper, a)


LINEAR_ALGEBRA: dict[str, Function] = {
    "cholesky": lambda a: jnp.linalg.cholesky(hermitian(a)),
    "no cholesky": lambda a: jnp.linalg.cholesky(-hermitian(a)),
    "lu": lambda a: (lax.linalg.lu(a), lax.linalg.lu(a.mT), jnp.linalg.inv(hermitian(a))),
    "triangular": lambda a: linalg.solve_triangular(hermitian(a), a, trans="C"),
    "qr": lambda a: tuple(jnp.linalg.qr(a)),
    "eigh": rebuilt_eigh,
    "svd": lambda a: (rebuilt_svd(a), rebuilt_svd(a.mT, full_matrices=False)),
    "svd by qr": lambda a: rebuilt_svd(a, algorithm=lax.linalg.SvdAlgorithm.QR),
    "singular values": jnp.linalg.svdvals,
    "tridiagonal": lambda a: lax.linalg.tridiagonal(hermitian(a)),
    "tridiagonal solve": solve_bands,
}
ONLY_FOR_CPUS: dict[str, Function] = {
    "eig": rebuilt_eig,
    "schur": rebuilt_schur,
    "hessenberg": lambda a: lax.linalg.hessenberg(a[..., :4]),
    "pivoted qr": lambda a: linalg.qr(a, pivoting=True),
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("name", "platform"),
    [(name, "cpu") for name in LINEAR_ALGEBRA | ONLY_FOR_CPUS]
    + [(name, "cuda") for name in LINEAR_ALGEBRA],
)
def test_library_calls(name: str, platform: str, dtype: Any, tmp_path: Path) -> None:
    function, a = (LINEAR_ALGEBRA | ONLY_FOR_CPUS)[name], normal(2, 4, 6, dtype=dtype)
    check(tmp_path, exported(function, a, platforms=(platform,)).serialize(), function, a)


def special_functions(x: Any, unit: Any) -> Any:
    return (
        special.gammaln(x),
        special.digamma(x),
        special.polygamma(jnp.arange(x.size) % 4, jnp.abs(x)),
        special.zeta(jnp.abs(x) / 4 + 1.1, 1.5 + unit),
        special.erfc(x / 3),
        special.i1e(x),
        special.erfinv(unit),
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-11)])
def test_special_functions_in_text(dtype: Any, tolerance: float, tmp_path: Path) -> None:
    x = np.array([-30.3, -2.5, -0.2, 1e-5, 0.5, 1, 2, 7.5, 13, 19.9, 25, 70], dtype)
    unit = np.array([-1, -0.999999, -0.5, -1e-20, 0, 1e-4, 0.1, 0.7, 0.9, 0.996, 0.9999, 1], dtype)
    with jax.enable_x64(dtype == np.float64):
        for platform in ("cpu", "tensord"):
            text = jax.jit(special_functions).trace(x, unit).lower(lowering_platforms=(platform,))
            check(tmp_path, text.as_text(), special_functions, x, unit, tolerance=tolerance)
