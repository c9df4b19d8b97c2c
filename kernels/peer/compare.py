#!/usr/bin/env python3
"""Times the kernels and their CUB peer on one NVIDIA GPU, and prints the ratios beside their targets.

Exits with 0 if every target is met, 1 if one is missed, and 2 if the comparison could not be made.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import targets
from targets import Row, Times

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
KEY_TYPES = ["int8_t", "int16_t", "int32_t", "int64_t", "__int128_t"]
PARTS = [
    *(["reduce_by_key.cu", f"-DITEM={key}"] for key in KEY_TYPES),
    ["block_discontinuity.cu"],
    ["warp_scan.cu"],
    ["memory.cu"],
    ["main.cu"],
]
MIB = 1 << 20

Result = dict[str, Any]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kernels", type=Path, help="the runner; by default cargo builds it"
    )
    parser.add_argument("--peer", type=Path, help="the peer; by default nvcc builds it")
    parser.add_argument(
        "--filter", default="", metavar="REGEX", help="only the cases that match"
    )
    parser.add_argument(
        "--mib", type=int, default=128, help="the input size (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument(
        "--each", action="store_true", help="also print every case's ratio"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="keep both sides' results there"
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="FILE",
        help="use this output of `kernels run --json`",
    )
    parser.add_argument(
        "runner_args", nargs="*", metavar="-- ARG", help="passed on to `kernels run`"
    )
    return parser.parse_args()


def output(
    *command: str | Path, stdin: str = "", statuses: tuple[int, ...] = (0,)
) -> list[str]:
    done = subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode not in statuses:
        raise subprocess.CalledProcessError(done.returncode, command[0])
    return done.stdout.splitlines()


def build_kernels() -> Path:
    output(
        "cargo",
        "build",
        "--release",
        "--manifest-path",
        ROOT / "Cargo.toml",
        "--bin",
        "kernels",
    )
    return TARGET / "release" / "kernels"


def build_peer() -> Path:
    """Compiles the peer's parts in parallel for this machine's GPU, unless no source has changed."""
    peer = TARGET / "cub-peer"
    if peer.exists() and all(
        source.stat().st_mtime < peer.stat().st_mtime for source in HERE.glob("*.cu*")
    ):
        return peer
    print("building the CUB peer", file=sys.stderr)
    nvcc = ["nvcc", "-std=c++17", "-O3", "-arch=native"]
    TARGET.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):

        def compile_part(index: int) -> Path:
            source, *defines = PARTS[index]
            part = Path(folder, f"{index}.o")
            output(*nvcc, *defines, "-c", HERE / source, "-o", part)
            return part

        output(*nvcc, *pool.map(compile_part, range(len(PARTS))), "-o", peer)
    return peer


def run_kernels(args: argparse.Namespace) -> list[str]:
    if args.results:
        return str(args.results.read_text()).splitlines()
    runner = args.kernels.resolve() if args.kernels else build_kernels()
    os.environ["PRIMFLEET_BACKEND"] = "cuda"
    inputs = [
        "--size",
        str(args.mib * MIB),
        "--seed",
        str(args.seed),
        "--filter",
        args.filter,
    ]
    # Status 1 is a case that was wrong or failed, which the table reports.
    return output(runner, "run", "--json", *inputs, *args.runner_args, statuses=(0, 1))


def run_peer(peer: Path, cases: list[str], args: argparse.Namespace) -> list[str]:
    wanted = {targets.COPY, targets.READ, *map(targets.peer_case, cases)}
    ids = "".join(f"{case}\n" for case in output(peer, "list") if case in wanted)
    return output(peer, "run", str(args.mib * MIB), str(args.seed), stdin=ids)


def parse(lines: list[str], out: Path | None, name: str) -> list[Result]:
    if out:
        out.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("".join(f"{line}\n" for line in lines))
    return [json.loads(line) for line in lines]


def medians(results: list[Result]) -> Times:
    return {
        result["case"]: statistics.median(result["samples_ns"])
        for result in results
        if result["samples_ns"]
    }


def print_table(rows: list[Row]) -> None:
    lines = [
        [
            "Work",
            "Ratio",
            "Cases",
            "Lowest",
            "Geometric mean",
            "Highest",
            "Target",
            "Met",
        ]
    ]
    for row in rows:
        ratios = row.measured().values()
        figures = (
            [f"{ratio:.3f}" for ratio in (min(ratios), row.mean(), max(ratios))]
            if ratios
            else ["-"] * 3
        )
        lines.append(
            [
                row.name,
                row.measure,
                str(len(row.ratios)),
                *figures,
                row.target(),
                "yes" if row.met() else "NO",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print(
            "|",
            " | ".join(
                cell.ljust(width) for cell, width in zip(line, widths, strict=True)
            ),
            "|",
        )


def compare(args: argparse.Namespace) -> bool:
    peer = args.peer.resolve() if args.peer else build_peer()
    results = parse(run_kernels(args), args.out, "kernels.jsonl")
    size = args.mib * MIB
    if any(result["status"] == "ok" and result["size"] != size for result in results):
        raise ValueError(f"the runner's results are not all for {args.mib} MiB")
    cases = [result["case"] for result in results]
    peer_results = parse(run_peer(peer, cases, args), args.out, "peer.jsonl")

    ours, theirs = medians(results), medians(peer_results)
    copy_rates = [
        result["copy_bytes_per_second"]
        for result in results
        if result.get("copy_bytes_per_second")
    ]
    if copy_rates:
        ours[targets.COPY] = 2e9 * size / statistics.median(copy_rates)
    rows = list(targets.rows(cases, ours, theirs))

    for row in rows:
        for case, ratio in row.measured().items():
            if args.each or not row.within_bounds(ratio):
                print(f"{ratio:6.3f} {row.measure}  {ours[case] / 1e3:9.1f} us  {case}")
    untimed = [result for result in results if result["status"] != "ok"]
    for result in untimed:
        print(f"{result['status']}: {result['case']}: {result.get('message', '')}")
    print(
        f"\n{peer_results[0]['device']}, CUB {peer_results[0]['cub']}, {args.mib} MiB, cold cache:",
        f"a copy takes {theirs[targets.COPY] / 1e3:.1f} us and one read {theirs[targets.READ] / 1e3:.1f} us.",
        f"{len(results) - len(untimed)} of {len(results)} cases are ok.\n",
    )
    print_table(rows)
    return not untimed and all(row.met() for row in rows)


def main() -> int:
    try:
        return 0 if compare(arguments()) else 1
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
