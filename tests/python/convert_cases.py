"""Writes the conformance cases in another format, for `run --cases OUT --format stablehlo`.

The files keep the ending .mlirbc, which the suite looks for. tensord goes by the content.
"""

import argparse
from pathlib import Path

from jax._src.interpreters import mlir
from jax._src.lib import _jax


def as_text(case: Path) -> bytes:
    with mlir.make_ir_context():
        return str(_jax.mlir.deserialize_portable_artifact(case.read_bytes())).encode()


def as_proto(case: Path) -> bytes:
    from jax._src.lib import xla_client

    module = xla_client.hlo.hlo_module_from_text(case.with_suffix(".hlo").read_text())
    return bytes(module.as_serialized_hlo_module_proto())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["text", "proto"])
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    convert = as_text if options.format == "text" else as_proto
    options.out.mkdir(parents=True)
    for case in options.cases.resolve().iterdir():
        if case.suffix == ".mlirbc":
            (options.out / case.name).write_bytes(convert(case))
        else:
            (options.out / case.name).symlink_to(case)


if __name__ == "__main__":
    main()
