# shellcheck shell=bash
# Sourced by the other scripts: installs what they need, if it is missing.

# Each argument is PROGRAM:PACKAGE, with the package's name in Debian and Ubuntu.
require() {
  local need missing=()
  for need in "$@"; do
    PATH=$PATH:/usr/sbin command -v "${need%:*}" >/dev/null || compgen -G "${need%:*}" >/dev/null ||
      missing+=("${need##*:}")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Please install: ${missing[*]}" >&2
    return 1
  fi
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

require_build_tools() {
  require cc:build-essential make:make cmake:cmake
}
