#!/usr/bin/env bash
# Build the wheel, install it alone outside the checkout, and use it as a new user would.
# A plain install has tokenizers 1.x and no extras, which the test environment cannot show.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

uv build --quiet --wheel --out-dir "$work" "$root"
uv export --project "$root" --group test --no-hashes --no-emit-project |
    grep -v ^tokenizers >"$work/pins.txt"
cd "$work"
uv venv --quiet --no-project venv
uv pip install --quiet --python venv --constraints pins.txt lrp-*.whl "tokenizers==1.0.1"

venv/bin/lrp demo --out demo
venv/bin/lrp fit demo/demo-files/rows --out policy
venv/bin/lrp validate --bundle policy/bundle
venv/bin/lrp route policy --prompt "What is 17 plus 26?"

# Under 1.x, text takes another way to its token ids.
uv pip install --quiet --python venv --constraints pins.txt hypothesis onnx
PYTHONPATH=$root venv/bin/pytest --quiet --noconftest -c /dev/null --rootdir . \
    "$root/tests/features/test_tokens.py"
