#!/usr/bin/env bash
# Installs a current Mesa from conda-forge into a folder, and fails where that cannot be done.
# Usage: ensure-mesa.sh FOLDER
set -euo pipefail
if compgen -G "$1/share/vulkan/icd.d/*.json" >/dev/null; then
    exit 0
fi
if [ "$(uname -s)" != Linux ] || ! command -v micromamba >/dev/null; then
    echo "A current Mesa needs Linux and micromamba." >&2
    exit 1
fi
micromamba create -q -y -p "$1" -c conda-forge "mesa-lavapipe>=26"
