#!/usr/bin/env bash
# Makes report.png again, from the demo's run: ./dev run docs/screenshot.sh. It needs Debian's chromium-headless-shell.
set -euo pipefail

docs=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

supervise --run-dir run --memory-limit 600M --checkpoint-every 20 -- span_tagger
supervise report run report.html
chromium-headless-shell --no-sandbox --user-data-dir=profile --hide-scrollbars --window-size=1000,1108 \
  --screenshot="$docs/report.png" "file://$scratch/report.html"
