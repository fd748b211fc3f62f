#!/usr/bin/env bash
# Installs the distribution's Chromium on a Linux machine that has none.
set -euo pipefail
if [ "$(uname -s)" != Linux ] || command -v chromium chromium-browser >/dev/null; then
    exit 0
fi

echo "The browser's tests need Chromium."
"$(dirname "$0")/install-packages.sh" "--no-install-recommends chromium" chromium chromium
