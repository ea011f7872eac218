#!/usr/bin/env bash
# `./dev test --sanitize`: the C++ tests, and the end-to-end tests of the Worker, under each sanitizer.
#   tests/sanitize.sh [--short] [SANITIZER...]
# --short is what CI runs: it keeps to the code that has threads, processes or raw memory.
set -euo pipefail
cd "$(dirname "$0")/.."

export UBSAN_OPTIONS=print_stacktrace=1 SUPERVISE_HISTORIES=1000
# Tests exit and crash on purpose, and the Worker's own handler must see it. The soak asks for more memory than there
# is, and must be refused.
export ASAN_OPTIONS="handle_segv=0 allocator_may_return_null=1"
export TSAN_OPTIONS="$ASAN_OPTIONS halt_on_error=1 handle_abort=0 report_thread_leaks=0"
# Unoptimised and instrumented, each of these would take minutes.
all_but_the_slowest='-*AtAnyCall*/PerRank:*AtAnyCall*/Sharded:*CrashAtAnyCall*:*EveryByte*:*FourGib*:*HundredThousand*:*AnyChunkAnd*'
threaded='ThreadPool*:Shares*:RealDisk*:Slots.AreFilled*:State.Views*:Storing.WeightsThat*'

short=false
[[ ${1:-} != --short ]] || { short=true && shift; }
end_to_end=(tests/e2e/test_{worker,terminal,soak}.py)
! $short || end_to_end=(tests/e2e/test_worker.py)

[[ $# -gt 0 ]] || set -- address,undefined thread
for sanitizer in "$@"; do
  build=$SUPERVISE_BUILD_DIR-${sanitizer%%,*}
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DSUPERVISE_BUILD_EXAMPLES=OFF -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DCMAKE_CXX_FLAGS_RELEASE=-g1 -DCMAKE_CXX_FLAGS="-fsanitize=$sanitizer -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
  # The supervisor's threads are exercised by the end-to-end tests.
  programs=(checkpoint_test)
  filter=$threaded
  if [[ $sanitizer != thread ]] && $short; then
    programs+=(simulation_test)
    filter+=':Simulation.*'
  elif [[ $sanitizer != thread ]]; then
    mapfile -t programs < <(ninja -C "$build" -t targets all | sed -n 's|^tests/bin/\([a-z_]*_test\): .*|\1|p')
    filter=$all_but_the_slowest
  fi
  ninja -C "$build" -j "${SUPERVISE_JOBS:-$(nproc)}" supervise toy_trainer "${programs[@]}"
  # The sanitizers' shadow memory does not fit beside the widest address randomisation.
  printf '%s\n' "${programs[@]}" | xargs -P "$(nproc)" -I{} setarch -R "$build/tests/bin/{}" --gtest_brief=1 --gtest_filter="$filter"
  SUPERVISE_BUILD_DIR=$build setarch -R python3 -m pytest -q -n "$(nproc)" "${end_to_end[@]}"
done
