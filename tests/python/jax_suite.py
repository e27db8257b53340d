"""Runs files of JAX's own test suite on tensord, and classes the failures by cause.

    python -m tests.python.jax_suite JAX_CHECKOUT/tests/lax_test.py ... --results DIR

It uses the daemon at TENSORD_ADDRESS, or else starts one. Many tests skip unless the platform is
called "cpu", so those that skip run on tensord once more, with JAX's flag jax_test_dut=cpu. Only a
test that fails is also run on the CPU. Outcomes are kept in DIR, so a run that was stopped goes on
where it was, and a test that kills its process is recorded as a crash.
"""

import argparse
import collections
import contextlib
import faulthandler
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from tests.python import harness

TIMEOUT_SECONDS = 600

Outcomes = dict[str, tuple[str, str]]  # For each test: the outcome and its message.

# The runs of a file, in order.
PLAIN, AS_CPU, ON_CPU = RUNS = ("tensord", "tensord-as-cpu", "cpu")


def journal_of(results: Path, file: Path, run: str) -> Path:
    return results / f"{file.stem}.{run}.jsonl"


def read_outcomes(journal: Path) -> Outcomes:
    lines = journal.read_text().splitlines() if journal.exists() else []
    latest = {test: (outcome, message) for test, outcome, message in map(json.loads, lines)}
    return {test: outcome for test, outcome in latest.items() if outcome[0] != "retry"}


def record(journal: Path, test: str, outcome: str, message: str = "") -> None:
    with journal.open("a") as lines:
        lines.write(json.dumps([test, outcome, message]) + "\n")


def only(outcomes: Outcomes, *kinds: str) -> Outcomes:
    return {test: outcome for test, outcome in outcomes.items() if outcome[0] in kinds}


def failures_among(outcomes: Outcomes) -> Outcomes:
    return only(outcomes, "failed", "crashed")


def outcomes_on_tensord(results: Path, file: Path) -> Outcomes:
    plain, as_cpu = (read_outcomes(journal_of(results, file, run)) for run in (PLAIN, AS_CPU))
    return plain | as_cpu


def tests_of_later_run(results: Path, file: Path, run: str) -> Outcomes:
    if run == AS_CPU:
        return only(read_outcomes(journal_of(results, file, PLAIN)), "skipped")
    return failures_among(outcomes_on_tensord(results, file))


class Recorder:
    """A pytest plugin that selects tests and appends their outcomes to a journal."""

    def __init__(self, journal: Path, run: str, is_wanted: Callable[[int, str], bool]) -> None:
        self._journal = journal
        self._run = run
        self._is_wanted = is_wanted
        self._running: str | None = None
        self._outcome = ("passed", "")

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        done = read_outcomes(self._journal)
        items[:] = [
            item
            for index, item in enumerate(items)
            if item.nodeid not in done and self._is_wanted(index, item.nodeid)
        ]
        if self._run == AS_CPU:  # Only now, so that the same cases were generated.
            import jax

            jax.config.update("jax_test_dut", "cpu")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        record(self._journal, nodeid, "crashed", "the process ended")  # Until a line replaces it.
        self._running, self._outcome = nodeid, ("passed", "")
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True, file=sys.__stderr__ or 2)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed and self._outcome[0] != "failed":
            crash = getattr(report.longrepr, "reprcrash", None)
            self._outcome = (
                report.outcome,
                (crash.message if crash else report.longreprtext)[:999],
            )

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        record(self._journal, nodeid, *self._outcome)
        self._running = None

    def pytest_keyboard_interrupt(self) -> None:
        if self._running is not None:
            record(self._journal, self._running, "retry")


def run_shard(options: argparse.Namespace) -> int:
    (file,), (run, shard) = options.files, options.shard
    chosen = tests_of_later_run(options.results, file, run)

    def is_wanted(index: int, test: str) -> bool:
        is_mine = index // options.every % options.jobs == int(shard)
        return is_mine and (index % options.every == 0 if run == PLAIN else test in chosen)

    recorder = Recorder(journal_of(options.results, file, run), run, is_wanted)
    flags = ["-q", "--tb=line", "--assert=plain", "-p", "no:cacheprovider", "-c", os.devnull]
    return int(pytest.main([str(file), "--rootdir", str(file.parent), *flags], [recorder]))


def run_until_done(options: argparse.Namespace, file: Path, run: str, shard: int) -> None:
    """Starts the shard again after each crash."""
    journal = journal_of(options.results, file, run)
    command = [
        sys.executable,
        "-m",
        "tests.python.jax_suite",
        str(file),
        "--shard",
        run,
        f"{shard}",
    ]
    command += [f"--{name}={getattr(options, name)}" for name in ("results", "every", "jobs")]
    platform = "cpu" if run == ON_CPU else "tensord"
    variables = os.environ | {"JAX_PLATFORMS": platform, "JAX_NUM_GENERATED_CASES": "1"}
    while True:
        before = read_outcomes(journal)
        shard_run = subprocess.run(command, env=variables, capture_output=True)
        if shard_run.returncode in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED) and (
            b"Timeout (" not in shard_run.stderr
        ):
            return
        print(shard_run.stdout[-2000:].decode(), shard_run.stderr[-2000:].decode(), file=sys.stderr)
        if read_outcomes(journal) == before:
            return


def run_file(options: argparse.Namespace, file: Path) -> None:
    for run in RUNS:
        journal = journal_of(options.results, file, run)
        if options.retry and run != ON_CPU:
            for test in failures_among(read_outcomes(journal)):
                record(journal, test, "retry")
        left = tests_of_later_run(options.results, file, run).keys() - read_outcomes(journal).keys()
        if run == PLAIN or left:
            with ThreadPoolExecutor(options.jobs) as pool:
                list(pool.map(partial(run_until_done, options, file, run), range(options.jobs)))


def cause_of(message: str) -> str:
    first_lines = " ".join(message.split("\n")[:2]).strip()
    return re.sub(r"\b[0-9][0-9.e+-]*\b", "N", first_lines)[:160]


def report(results: Path, file: Path) -> None:
    """A failure counts against tensord unless the test does not pass on the CPU either."""
    outcomes = outcomes_on_tensord(results, file)
    on_cpu = read_outcomes(journal_of(results, file, ON_CPU))
    causes = collections.defaultdict(list)
    for test, (outcome, message) in failures_among(outcomes).items():
        if on_cpu.get(test, ("passed",))[0] == "passed":
            causes[f"{outcome}: {cause_of(message)}"].append(test.split("::", 1)[1])
    passed = len(only(outcomes, "passed"))
    total = passed + sum(map(len, causes.values()))
    as_cpu = len(only(read_outcomes(journal_of(results, file, AS_CPU)), "passed"))
    print(
        f"{file.name}: {passed} of {total} pass ({passed / max(total, 1):.1%}), {as_cpu} of them "
        f"with jax_test_dut=cpu; {len(outcomes) - total} more skip or fail on the CPU too"
    )
    for cause, tests in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"  {len(tests):4} {cause}\n         {' '.join(tests[:4])}", flush=True)


@contextlib.contextmanager
def own_daemon() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.daemon(Path(folder), "--backends", "cpu", "--session-lease", "1h") as server,
    ):
        os.environ["TENSORD_ADDRESS"] = server.address
        yield
        if server.process.poll() is not None:
            sys.exit(f"the daemon died:\n{Path(folder, 'log').read_text()[-4000:]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--results", type=Path, required=True, help="where outcomes are kept")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--every", type=int, default=1, help="run only every Nth test")
    parser.add_argument("--retry", action="store_true", help="run earlier failures again")
    parser.add_argument("--shard", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.shard:
        return run_shard(options)

    options.results.mkdir(parents=True, exist_ok=True)
    has_daemon = "TENSORD_ADDRESS" in os.environ
    for file in options.files:
        with contextlib.nullcontext() if has_daemon else own_daemon():
            run_file(options, file)
        report(options.results, file)
    return 0


if __name__ == "__main__":
    sys.exit(main())
