#!/bin/sh
# Installs captune on a node, in ~/captune/.venv, and puts it first on the node's PATH.
set -eu
cd ~/captune

# Ray needs the very same Python on every node. uv fetches it where it is missing.
python3 -m venv .uv
.uv/bin/pip install --quiet uv==0.14.1
.uv/bin/uv venv --quiet --allow-existing --python "${UV_PYTHON:-3.14.8}" .venv
.uv/bin/uv pip install --quiet --python .venv --constraints cluster/constraints.txt \
    --editable . boto3

path='export PATH="$HOME/captune/.venv/bin:$PATH"'
grep -qsxF "$path" ~/.bashrc || printf '\n%s\n' "$path" >> ~/.bashrc
