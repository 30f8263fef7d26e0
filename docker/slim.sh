#!/bin/sh
# Removes from the environment $1 what only a compiler needs. DOLFINx depends on one for UFL forms,
# but fpsolve has none, and numba brings its own.
set -eu
cd "$1"

for file in bin/python3.?? lib/libpython3.*.so.1.0 lib/libstdc++.so.6.* lib/libgfortran.so.5.*; do
    "bin/$(uname -m)-conda-linux-gnu-strip" --strip-debug "$file"
done
rm -rf ./*-conda-linux-gnu bin/*-conda-linux-gnu-* lib/gcc libexec/gcc include lib/cmake \
    lib/lib*san.so* share/doc share/info share/man share/locale share/gir-1.0 \
    etc/conda/test-files
rm -f bin/fc-list  # it complains of a read-only home, and matplotlib has fonts of its own
find . -name '*.a' -delete
find lib/python3.*/site-packages -type d -name tests -prune -exec rm -rf {} +
find . -xtype l -delete

# Nothing can write bytecode later, and without it every start would parse the libraries again.
bin/python -m compileall -qq lib/python3.?? || true
