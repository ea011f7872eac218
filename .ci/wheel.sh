# shellcheck shell=bash
# Builds the self-contained wheel for ./dev, and prints its path.

: "${root:?}" "${cache:?}"
wheel_tools=(patchelf==0.17.* wheel==0.45.*)
# The flags of ./dev's own build, and a build folder as deep as its, so that ccache has every object already.
wheel_settings=(
  -Cbuild-dir=build/wheel -Ccmake.define.SUPERVISE_WERROR=ON -Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache
  "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"
  # Only ./dev's toolchain, even if the user has made an environment for pip to build with.
  -Ccmake.define.SUPERVISE_CONDA_FOLDER=/nonexistent
)

create_wheel_tools() {
  python3 -m venv "$cache/wheel-tools"
  "$cache/wheel-tools/bin/pip" install --quiet "${wheel_tools[@]}"
}

build_wheel() {
  [[ ${route:?} == conda ]] || fail "the wheel is built against glibc 2.28, which needs the conda route"
  once wheel-tools "${wheel_tools[*]}" create_wheel_tools
  rm -f "$root"/build/supervise-*.whl "$root"/build/wheel/supervise-*.whl
  CMAKE_BUILD_PARALLEL_LEVEL=${SUPERVISE_JOBS:-$(nproc)} python3 -m pip wheel --no-build-isolation --no-deps \
    --wheel-dir "$root/build/wheel" "${wheel_settings[@]}" "$root" >&2
  PATH=$cache/wheel-tools/bin:$PATH "$cache/wheel-tools/bin/python" "$root/supervisor/python/bundle.py" \
    "$root"/build/wheel/supervise-*.whl "$root/build" \
    "$(sed -n 's/^SUPERVISE_HDF5_LIBRARY:INTERNAL=//p' "$root/build/wheel/CMakeCache.txt")"
  echo "$root"/build/supervise-*.whl
}
