#!/bin/bash
# Usage: fuzz.sh BUILD TARGET CPU_SECONDS. Fuzzes one target on one core, and fails if it finds anything.
# Each short round starts from a sample of the seeds and the corpus, so a finding does not end the search.
set -euo pipefail
build=$1 target=$2 seconds=$3
round=$(mktemp -d)
trap 'rm -r "$round"' EXIT
mkdir -p "$build/corpus/$target" "$build/findings"
export SARDONYX_FUZZ=$target
export ASAN_OPTIONS=symbolize=0:quarantine_size_mb=32:malloc_context_size=0:detect_stack_use_after_return=0
export LC_ALL=C TIMEFORMAT='%0U + %0S'

for ((used = 0; used < seconds; )); do
  mkdir "$round/new"
  { find "$build/seeds/" -type f | shuf -n 250; find "$build/corpus/$target/" -type f | shuf -n 50; } |
    paste -sd, | tr -d '\n' > "$round/sample"
  # With this much code, the entropic schedule's bookkeeping would take a third of the time.
  { time "$build/sardonyx_fuzzer" -runs=10000 -seed_inputs="@$round/sample" -max_len=32768 -mutate_depth=2 \
    -entropic=0 -reduce_inputs=0 -print_funcs=0 -detect_leaks=0 -timeout=600 -report_slow_units=600 -rss_limit_mb=3072 \
    -artifact_prefix="$build/findings/$target-" "$round/new" > "$round/log" 2>&1 || true; } 2> "$round/time"
  used=$((used + $(tail -n 1 "$round/time")))
  echo "$target, $used s of CPU time: $(grep -E '^#[0-9]+\s' "$round/log" | tail -n 1 | cut -c 1-60)"
  grep -aE 'runtime error|ERROR|what\(\)' "$round/log" || true
  find "$round/new" -type f -exec mv -t "$build/corpus/$target" {} +
  rmdir "$round/new"
done

if compgen -G "$build/findings/$target-*"; then
  echo "To see the report of one: SARDONYX_FUZZ=$target $build/sardonyx_fuzzer FILE"
  exit 1
fi
