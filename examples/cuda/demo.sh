#!/bin/sh
# Makes a scratch repository whose second commit slows, crashes, hangs, adds and removes one CUDA
# benchmark each, lets primfleet judge it on this machine's NVIDIA GPU, and checks every verdict.
#
#     examples/cuda/demo.sh [OUT]
#
# Needs coordinator, nvcc, git and python3 on PATH. The report goes to OUT.
set -eu

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=${1:-$work/out}
mkdir -p "$out"

git init -q -b main "$work/repo"
cp "$(dirname "$0")/bench.cu" "$work/repo"
for head in false true; do
    echo "constexpr bool HEAD = $head;" >"$work/repo/commit.h"
    git -C "$work/repo" add .
    git -C "$work/repo" -c user.name=demo -c user.email=demo@example.org \
        commit -q -m "Set HEAD to $head"
done

cat >"$work/primfleet.toml" <<'TOML'
[suite.demo]
repo = "repo"
harness = "google-benchmark"
build = "nvcc -std=c++17 -arch=$PRIMFLEET_ARCH bench.cu -o bench"
binaries = ["bench"]
case_timeout = "3s"
TOML

coordinator submit --config "$work/primfleet.toml" --local --data "$work/data" \
    --commit main --base main~1 --out "$out" --json >"$out/run.json" || true

python3 - "$out/run.json" <<'PYTHON'
import json
import sys

with open(sys.argv[1]) as file:
    run = json.load(file)
expected = {"slowed": "regressed", "crashing": "broken", "hanging": "broken"}
expected |= {"added": "new", "removed": "removed"}
expected |= {f"untouched/{steps}": "unchanged" for steps in (256, 512, 2048)}
for row in run["verdicts"]:
    print(f"{row['case']:22}{row['model']:24}{row['verdict']:13}{row['reason']}")
found = {row["case"].removeprefix("bench/"): row["verdict"] for row in run["verdicts"]}
if found != expected or run["exit_status"] != 1:
    sys.exit(f"expected {expected} and exit status 1; problems: {run['problems']}")
print(f"All {len(expected)} verdicts are right.")
PYTHON
