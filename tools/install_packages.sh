#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing. On other systems it only lists them.
set -euo pipefail

if ! command -v apt-get > /dev/null; then
  echo "There is no apt here, so make sure that you have the equivalents of: $*" >&2
  exit 0
fi

missing=()
for package in "$@"; do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2> /dev/null | grep -qx installed ||
    missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
[ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
