#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from git, each into a fresh environment of each Python
# that is named, and classifies a photo there. It needs the model and the photo that `make demo` leaves.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
demo=$root/models/demo
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Without precompiled headers, which hold absolute paths, every build after the first comes from ccache.
export TMPDIR=$scratch CCACHE_BASEDIR=$scratch CCACHE_NOHASHDIR=1 SKBUILD_BUILD_DIR=build
export CMAKE_ARGS='-DSARDONYX_CUDA=OFF -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON'
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 ORT_DISABLE_TELEMETRY=1
unset PYTHONPATH
git clone --quiet "$root" source

for python in "$@"; do
  rm -rf dist source/build
  "$python" -m venv --clear builder
  builder/bin/pip install build
  builder/bin/python -m build --sdist --wheel --outdir dist source > build.log || { cat build.log; exit 1; }
  wheel=$(echo dist/*.whl)
  bytes=$(stat -c %s "$wheel")
  ((bytes < 10000000)) || { echo "$wheel has $bytes bytes, which is 10 MB or more."; exit 1; }

  for form in dist/*.tar.gz "git+file://$scratch/source" "$wheel"; do
    "$python" -m venv --clear user
    user/bin/pip install "$form"
    user/bin/sardonyx classify "$demo/model.onnx" "$demo/coffee.png" --top 1 | grep espresso > /dev/null
    # The metadata that stands in for ONNX Runtime's is data, which a packager could leave out.
    user/bin/python -c 'import importlib.metadata, sardonyx.compat
sardonyx.compat.install()
importlib.metadata.version("onnxruntime")'
    user/bin/sardonyx stand-in stand-in > /dev/null
    user/bin/pip install stand-in/*.whl
    user/bin/python -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1]).OrtGetApiBase' \
      user/lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so
    user/bin/sardonyx exec user/bin/python -c 'import ctypes; ctypes.CDLL("libonnxruntime.so").OrtGetApiBase'
    echo "$("$python" -V): $form classifies the photo."
  done

  package=$(echo user/lib/python*/site-packages/sardonyx)
  needed=$(readelf -d "$package"/{.,capi}/*.so* | sed -n 's/.*Shared library: \[\(.*\)\]/\1/p' | grep -vxF "$(ls "$package")")
  if grep -vE '^(lib(c|dl|gcc_s|m|pthread|stdc\+\+)\.so|ld-linux)' <<< "$needed"; then
    echo "The wheel needs those libraries, which not every system has."
    exit 1
  fi
  echo "$wheel has $bytes bytes, and needs only the C and C++ runtimes."
done
