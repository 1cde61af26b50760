#!/usr/bin/env bash
# Install lrp-slim in each documented way, outside the checkout, then weigh it and use it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"

# The full environment fits a policy, and lrp-slim must choose as it does.
uv run --project "$root" --no-sync lrp demo --out demo >/dev/null
ask=(route demo --prompt "What is 17 plus 26?")
expected=$(uv run --project "$root" --no-sync lrp "${ask[@]}")
uv export --project "$root" --no-hashes --no-emit-project | grep -v ^tokenizers >pins.txt

mkdir clone
cp -r "$root"/{LICENSE,README.md,pyproject.toml,slim,src} clone
git -C clone init --quiet
git -C clone add .
git -C clone -c user.name=ci -c user.email=ci@localhost commit --quiet --message "Copy"
url="git+file://$work/clone#subdirectory=slim"
uv build --quiet --out-dir dist clone/slim  # an sdist, and a wheel from that

uv venv --quiet --no-project --seed venv
export VIRTUAL_ENV=$work/venv PATH=$work/venv/bin:$PATH
weigh() { find venv/lib -type f -printf '%s\n' | awk '{ sum += $1 } END { print int(sum / 1e6) }'; }
empty=$(weigh)
pip install --quiet --constraint pins.txt "$url" "tokenizers==1.0.1"
size=$(($(weigh) - empty))
echo "lrp-slim and its dependencies take $size MB, with pip's bytecode."
[ "$size" -le 150 ]
[ "$(lrp "${ask[@]}")" = "$expected" ]

for source in dist/*.whl ./clone/slim "$url"; do
    for installer in pip "uv pip"; do
        uv pip uninstall --quiet lrp-slim
        $installer install --quiet --no-deps "$source"
        [ "$(lrp "${ask[@]}")" = "$expected" ]
    done
done

lrp --help >/dev/null
lrp keygen --key key --key-id ci --trust trust.json
lrp sign-bundle demo --key key --key-id ci
python -c '
import lrp
policy = lrp.Policy.load("demo", trust="trust.json", require_signed=True)
assert policy.run("What is 17 plus 26?", lambda target, body: "43").model
'
if lrp fit demo/demo-files/rows --out other 2>error.txt; then exit 1; fi
[ "$(wc -l <error.txt)" = 1 ]
grep "pip install" error.txt

uv pip install --quiet --constraints pins.txt "./clone/slim[sidecar]"
python -c "import lrp.serve.service"
