#!/usr/bin/env bash
# Unpacks Debian's AArch64 libraries, LLVM and Python into a folder, to build and run against.
# The folder's `python` runs that Python under qemu.
set -euo pipefail

root=$(realpath -m "$1")
python=$2
requirements=$(dirname "$0")/../requirements
packages=$(grep -E '^[a-z].*(-dev|-headers)$' "$requirements/debian.txt" | paste -sd,)

rm -rf "$root.partial"
mmdebstrap --quiet --variant=extract --architectures=arm64 \
  --include="$packages,libstdc++-12-dev" bookworm "$root.partial"
# Links with absolute paths would lead to this machine's own libraries.
find "$root.partial" -lname '/*' -print0 | while IFS= read -r -d '' link; do
  ln -sfnr "$root.partial$(readlink "$link")" "$link"
done
"$python" -m pip install --quiet --only-binary=:all: --platform=manylinux_2_28_aarch64 \
  --python-version=3.11 --target="$root.partial/usr/lib/python3/dist-packages" \
  --requirement "$requirements/build.txt"
cat >"$root.partial/python" <<'END'
#!/bin/sh
root=$(dirname "$0")
exec qemu-aarch64 -L "$root" "$root/usr/bin/python3" "$@"
END
chmod +x "$root.partial/python"
mv "$root.partial" "$root"
