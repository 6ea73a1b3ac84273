#!/bin/bash
# Install the frameworks that the examples use into a virtualenv. Horovod (Gloo, CPU) needs g++ and
# CMake 3. It takes minutes to compile, so its wheel is cached.
set -euo pipefail
venv=$(realpath "$1")
"$venv/bin/pip" install --quiet torch==2.13.0 numpy 'setuptools<80' wheel packaging

build=$("$venv/bin/python" -c 'import sysconfig as s, torch; print(torch.__version__, s.get_config_var("SOABI"), sep="-")')
wheels=${XDG_CACHE_HOME:-$HOME/.cache}/gangline/horovod-for-torch-$build
if ! compgen -G "$wheels/horovod-*.whl" >/dev/null; then
  mkdir -p "$wheels"
  # Horovod compiles with -std=c++14, but PyTorch's headers need a newer standard. This wrapper
  # appends another -std flag, which overrides Horovod's.
  cat >"$wheels/cxx" <<'WRAPPER'
#!/bin/sh
case "$*" in */horovod/torch/*.cc*) std=c++20 ;; *) std=c++17 ;; esac
exec g++ "$@" -std=$std -O0 -g0 -w
WRAPPER
  chmod +x "$wheels/cxx"
  CXX="$wheels/cxx" MAKEFLAGS=-j1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITH_PYTORCH=1 \
    HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1 \
    "$venv/bin/pip" wheel --no-build-isolation --no-deps --no-cache-dir -w "$wheels" horovod==0.28.1
fi
"$venv/bin/pip" install --quiet "$wheels"/horovod-*.whl

tensorflow=tensorflow
[[ $(uname -m) != x86_64 ]] || tensorflow=tensorflow-cpu
# Few of these packages' modules are ever imported, and compiling them all takes minutes.
"$venv/bin/pip" install --quiet --no-compile "$tensorflow==2.22.*" 'pyspark==4.3.*' torch==2.13.0 \
  'transformers==5.27.*' 'accelerate==1.16.*' 'lightning==2.6.*' 'deepspeed==0.20.*' 'jax==0.10.*'
