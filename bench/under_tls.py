"""Times programs on a daemon with TLS and tenants, beside one with neither.

python -m bench.under_tls DIR

Each folder in DIR has a program, NAME.hlo, and its arguments in0.npy, in1.npy and so on.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

from tests.python import harness

TENSORCTL = str(harness.DAEMON.with_name("tensorctl"))
SAMPLE_MS = 150


def timer(folder: Path, server: str) -> Callable[[], float]:
    command = [TENSORCTL, "bench", str(folder / f"{folder.name}.hlo"), "--server", server, "--json"]
    for k in range(len(list(folder.glob("in*.npy")))):
        command += ["--input", str(folder / f"in{k}.npy")]

    def milliseconds(iterations: int) -> float:
        report = subprocess.check_output([*command, "--iterations", str(iterations)])
        return float(json.loads(report)["median_ms"])

    iterations = max(int(SAMPLE_MS / milliseconds(3)), 3)
    return lambda: milliseconds(iterations)


def compare(programs: Path, secure: str, plain: str, rounds: int) -> None:
    print("| Program | With TLS and tenants | With neither | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for folder in sorted(path for path in programs.iterdir() if path.is_dir()):
        with_tls, without = timer(folder, secure), timer(folder, plain)
        pairs = [(with_tls(), without()) for _ in range(rounds)]
        ratios.append(median(a / b for a, b in pairs))
        a, b = map(median, zip(*pairs, strict=True))
        print(f"| {folder.name} | {a:.3g} ms | {b:.3g} ms | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | {geometric_mean(ratios):.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, metavar="DIR")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        secrets, profile = f"{first}/secrets", Path(first, "profile")
        init = ["init", "--secrets-dir", secrets, "--host", "127.0.0.1", "--profile", str(profile)]
        subprocess.run([harness.DAEMON, *init], check=True, capture_output=True)
        os.environ["XDG_CONFIG_HOME"] = first
        with (
            harness.daemon(Path(first), "--secrets-dir", secrets) as secure,
            harness.daemon(Path(second)) as plain,
        ):
            settings = json.loads(profile.read_text()) | {"address": f"tls://{secure.address}"}
            profile.write_text(json.dumps(settings))
            save = [TENSORCTL, "profile", "import", str(profile), "--name", "secure"]
            subprocess.run(save, check=True, capture_output=True)
            compare(options.programs, "secure", plain.address, options.rounds)


if __name__ == "__main__":
    main()
