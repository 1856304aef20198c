#!/bin/sh
# Prints 1.2.3 at the tag v1.2.3, and 1.2.3+4.gabcdef0 four commits later.
set -eu
described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null) ||
	described=v0.0.0-$(git rev-list --count HEAD)-g$(git rev-parse --short HEAD)
git diff --quiet HEAD || described=$described.dirty
echo "${described#v}" | sed -E 's/-([0-9]+)-g/+\1.g/'
