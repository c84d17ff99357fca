// Attention for few queries, as when generating text, where the time goes into reading the keys and values.
// They are cut into chunks at fixed positions. A task gives a chunk's weighted sum for all the heads that
// share it, and those sums are then merged in order, so the threads play no part in the result.

#include <cmath>
#include <numeric>

#include "cpu/attention/attention_run.h"
#include "cpu/kernels/matrices/matrices.h"
#include "cpu/row_math.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kChunkKeys = 256;
constexpr int64_t kLeastPrefetchedKeys = 16;
constexpr int64_t kChunkScorePitch = in_whole_lines(kChunkKeys + kScoreGroup);

Range within(Range range, Range bounds) {
  return {std::clamp(range.begin, bounds.begin, bounds.end), std::clamp(range.end, bounds.begin, bounds.end)};
}

Range chunks_of(Range keys) {
  return keys.size() > 0 ? Range{keys.begin / kChunkKeys, ceil_div(keys.end, kChunkKeys)} : Range{0, 0};
}

Range keys_of(const FusedAttention::Visibility& visibility, Range queries) {
  return {visibility.range(queries.begin).begin, visibility.range(queries.end - 1).end};
}

/// A group is the heads that share keys and values, and its rows are all their queries. Scratch memory has
/// each thread's part, and then what each task has found.
struct GroupLayout {
  explicit GroupLayout(const FusedAttention::Geometry& geometry)
      : heads(std::gcd(geometry.key.group, geometry.value.group)),
        groups(geometry.samples * geometry.heads / heads),
        rows(heads * geometry.queries),
        most_chunks(ceil_div(geometry.keys, kChunkKeys)),
        task_size(in_whole_lines(rows * (geometry.value_features + 2))) {
    const auto take = [&](int64_t floats) {
      return std::exchange(thread_size, thread_size + in_whole_lines(floats));
    };
    queries = take(rows * geometry.key_features);
    scores = take(rows * kChunkScorePitch);
    spare = take(std::max({kChunkKeys, most_chunks, geometry.key_features, geometry.value_features}));
    result = take(geometry.value_features);
    found = take(task_size);
  }

  int64_t heads;
  int64_t groups;
  int64_t rows;
  int64_t most_chunks;
  int64_t task_size;
  int64_t thread_size = 0;
  int64_t queries;
  int64_t scores;
  int64_t spare;
  int64_t result;
  /// For a task that is its group's only one.
  int64_t found;
};

/// The work on one group.
class GroupTask {
 public:
  GroupTask(const AttentionRun& run, const GroupLayout& layout, int64_t group, float* scratch)
      : run_(run),
        geometry_(run.plan.geometry),
        layout_(layout),
        scratch_(scratch),
        sample_(group * layout.heads / geometry_.heads),
        head_(group * layout.heads % geometry_.heads),
        visibility_(run.visibility(sample_)),
        keys_(run.keys.rows(sample_, head_)),
        values_(run.values.rows(sample_, head_)) {}

  /// Fills `found` with each row's weighted sum, and then with each row's Exponentials.
  void sum_chunk(int64_t chunk, float* found, const std::byte* upcoming) const {
    const Range all = within({chunk * kChunkKeys, (chunk + 1) * kChunkKeys}, {0, geometry_.keys});
    const Range keys = within(keys_of(visibility_, {0, geometry_.queries}), all);
    std::byte* key_copy = run_.keys.copy_target(sample_, head_);
    std::byte* value_copy = run_.values.copy_target(sample_, head_);
    for (const Range unread : {Range{all.begin, keys.begin}, Range{keys.end, all.end}}) {
      if (key_copy) keys_.copy(unread.begin, unread.end, key_copy + unread.begin * keys_.pitch_bytes);
      if (value_copy) values_.copy(unread.begin, unread.end, value_copy + unread.begin * values_.pitch_bytes);
    }
    if (keys.size() == 0) return;

    for (int64_t head = 0; head < layout_.heads; ++head) {
      read_queries({sample_, head_ + head, 0}, geometry_.queries,
                   queries() + head * geometry_.queries * geometry_.key_features);
    }
    score(keys, layout_.rows, key_copy,
          keys.size() < kLeastPrefetchedKeys ? nullptr : values_.run(keys.begin, keys.end).data);
    for_rows([&](int64_t row, const AttentionRun::Row& place) {
      float* weights = scores() + row * kChunkScorePitch;
      const Range seen = within(seen_by(place), keys);
      if (seen.size() != keys.size()) {
        std::fill_n(weights, seen.begin - keys.begin, 0.0F);
        std::fill(weights + (seen.end - keys.begin), weights + keys.size(), 0.0F);
      }
      const auto [greatest, sum] = exponentiate(place, seen, weights + (seen.begin - keys.begin));
      found[totals_of(row)] = greatest;
      found[totals_of(row) + 1] = sum;
    });
    std::fill_n(found, layout_.rows * geometry_.value_features, 0.0F);
    weigh(keys, layout_.rows, found, value_copy, upcoming);
  }

  /// Writes the outputs, given what sum_chunk() has found from the chunk `first` on.
  void merge(const float* found, int64_t first) const {
    const int64_t features = geometry_.value_features;
    const int64_t stride = geometry_.output.column_stride;
    for_rows([&](int64_t row, const AttentionRun::Row& place) {
      float* out = run_.output(place);
      float* result = stride == 1 ? out : scratch_ + layout_.result;
      const Range chunks = chunks_of(seen_by(place));
      if (chunks.size() == 0) {
        std::fill_n(result, features, 0.0F);
      } else {
        merge_row(row, place, found + (chunks.begin - first) * layout_.task_size, chunks.size(), result);
        run_.values.scale(head_, result, 1);
      }
      for (int64_t i = 0; stride != 1 && i < features; ++i) out[i * stride] = result[i];
    });
  }

 private:
  float* queries() const { return scratch_ + layout_.queries; }
  float* scores() const { return scratch_ + layout_.scores; }
  float* spare() const { return scratch_ + layout_.spare; }
  int64_t totals_of(int64_t row) const { return layout_.rows * geometry_.value_features + 2 * row; }
  template <class Body>
  void for_rows(const Body& body) const {
    int64_t row = 0;
    for (int64_t head = head_; head < head_ + layout_.heads; ++head) {
      for (int64_t query = 0; query < geometry_.queries; ++query)
        body(row++, AttentionRun::Row{sample_, head, query});
    }
  }
  Range seen_by(const AttentionRun::Row& place) const {
    const auto [begin, end] = visibility_.range(place.query);
    return {begin, end};
  }

  /// The queries take the keys' scales, so that the keys can be read as they are.
  void read_queries(const AttentionRun::Row& place, int64_t count, float* out) const {
    run_.read_queries(place, count, out);
    run_.keys.scale(head_, out, count);
  }

  /// Calls a kernel for each run of the rows, changing `job` to suit. `job.copy` is the place of row 0.
  void multiply(void (*kernel)(const CacheProduct&), const CacheRows& rows, Range keys,
                CacheProduct& job) const {
    std::byte* const copy = job.copy;
    for (int64_t key = keys.begin; key < keys.end;) {
      const auto [data, count] = rows.run(key, keys.end);
      job.rows = {data, rows.pitch_bytes, count, job.rows.features};
      job.scores = scores() + (key - keys.begin);
      if (copy) job.copy = copy + key * rows.pitch_bytes;
      if (!data) {
        if (copy) rows.copy(key, key + count, std::exchange(job.copy, nullptr));
        std::fill_n(spare(), job.rows.features, 0.0F);
        job.rows.data = reinterpret_cast<const std::byte*>(spare());
        job.rows.pitch_bytes = 0;
      }
      kernel(job);
      key += count;
    }
  }

  void score(Range keys, int64_t rows, std::byte* copy, const std::byte* upcoming) const {
    CacheProduct job{
        {.features = geometry_.key_features}, rows, queries(), scores(), kChunkScorePitch, copy, upcoming};
    multiply(run_.keys.kernels.score_keys, keys_, keys, job);
  }

  void weigh(Range keys, int64_t rows, float* sums, std::byte* copy, const std::byte* upcoming) const {
    CacheProduct job{
        {.features = geometry_.value_features}, rows, sums, scores(), kChunkScorePitch, copy, upcoming};
    multiply(run_.values.kernels.weigh_values, values_, keys, job);
  }

  /// Keys that are all masked get weights of zero, since another chunk may have some that are not.
  Exponentials exponentiate(const AttentionRun::Row& place, Range keys, float* weights) const {
    if (keys.size() > 0) {
      const Exponentials found = run_.exponentiate(place, keys, weights, spare());
      if (found.greatest != -kInfinity) return found;
    }
    std::fill_n(weights, keys.size(), 0.0F);
    return {-kInfinity, 0};
  }

  void merge_row(int64_t row, const AttentionRun::Row& place, const float* found, int64_t chunks,
                 float* result) const {
    const int64_t features = geometry_.value_features;
    const auto totals = [&](int64_t chunk) { return found + chunk * layout_.task_size + totals_of(row); };
    Exponentials whole{-kInfinity, 0};
    for (int64_t i = 0; i < chunks; ++i) {
      if (totals(i)[0] > whole.greatest || std::isnan(totals(i)[0])) whole.greatest = totals(i)[0];
    }
    float* factors = spare();
    for (int64_t i = 0; i < chunks; ++i) {
      const float below = totals(i)[0] - whole.greatest;
      factors[i] = below == 0 ? 1 : std::exp(below);
      whole.sum += factors[i] * totals(i)[1];
    }
    whole.sum = run_.divisor(place.head, whole);
    const bool has_weights = !run_.has_zero_weights(whole);
    for (int64_t i = 0; i < chunks; ++i) factors[i] = has_weights ? factors[i] / whole.sum : 0;
    const StoredRows sums{reinterpret_cast<const std::byte*>(found + row * features),
                          layout_.task_size * int64_t{sizeof(float)}, chunks, features};
    const bool is_finite = run_.plan.kernels.matrices->caches->combine_rows(factors, sums, result);
    if (!is_finite && !(has_weights && std::isnan(whole.sum)))
      sum_again(place, has_weights ? &whole : nullptr, result);
  }

  /// Weights that are not yet normalised can make a sum of large values overflow, and a weight of zero lets
  /// in a NaN that only another query sees. Without `whole`, every weight is zero.
  void sum_again(const AttentionRun::Row& place, const Exponentials* whole, float* result) const {
    std::fill_n(result, geometry_.value_features, 0.0F);
    read_queries(place, 1, queries());
    const Range chunks = chunks_of(seen_by(place));
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const Range keys = within(seen_by(place), {chunk * kChunkKeys, (chunk + 1) * kChunkKeys});
      if (whole) {
        score(keys, 1, nullptr, nullptr);
        const float factor = std::exp(exponentiate(place, keys, scores()).greatest - whole->greatest);
        combine_row(run_.plan.kernels, Opcode::kMul, scores(), factor / whole->sum, scores(), keys.size());
      } else {
        std::fill_n(scores(), keys.size(), 0.0F);
      }
      weigh(keys, 1, result, nullptr, nullptr);
    }
  }

  const AttentionRun& run_;
  const FusedAttention::Geometry& geometry_;
  const GroupLayout& layout_;
  float* scratch_;
  int64_t sample_;
  /// The group's first.
  int64_t head_;
  FusedAttention::Visibility visibility_;
  CacheRows keys_;
  CacheRows values_;
};

/// The keys that any task reads or copies. Those beyond cost nothing, however long the cache is.
Range keys_in_use(const AttentionRun& run) {
  const FusedAttention::Geometry& geometry = run.plan.geometry;
  if (run.keys.must_be_copied() || run.values.must_be_copied()) return {0, geometry.keys};
  Range used{geometry.keys, 0};
  for (int64_t sample = 0; sample < geometry.samples; ++sample) {
    const Range seen = keys_of(run.visibility(sample), {0, geometry.queries});
    used = {std::min(used.begin, seen.begin), std::max(used.end, seen.end)};
  }
  return used;
}

void run_streamed(const AttentionPlan& plan, const GroupLayout& layout, const KernelContext& context) {
  const AttentionRun run(plan, context, true);
  const FusedAttention::Geometry& geometry = plan.geometry;
  const Range keys = keys_in_use(run);
  const Range chunks = chunks_of(keys);
  const int64_t count = std::max<int64_t>(chunks.size(), 1);
  const int64_t tasks = layout.groups * count;
  float* scratch = scratch_floats(context);
  float* found = scratch + plan.threads * layout.thread_size;
  const auto pool_for = [&](int64_t cost_of_row) -> ThreadPool& {
    constexpr int64_t kLeastSharedCost = 1 << 15;
    return cost_of_row > kLeastSharedCost / (layout.groups * layout.rows) ? context.pool()
                                                                          : ThreadPool::serial();
  };
  const int64_t cost = keys.size() * (geometry.key_features + geometry.value_features);
  // Tasks go in the order of memory, in which the heads of one position may lie side by side.
  const bool goes_by_chunk = count > 1 && geometry.key.head_stride < geometry.key.row_stride;
  const int64_t sample_groups = geometry.heads / layout.heads;
  const auto in_group_order = [&](int64_t turn) {
    const int64_t place = turn % (sample_groups * count);
    return turn - place + place % sample_groups * count + place / sample_groups;
  };
  pool_for(cost).for_each(tasks, [&](int64_t turn, int thread) {
    const int64_t task = goes_by_chunk ? in_group_order(turn) : turn;
    float* own = scratch + thread * layout.thread_size;
    // A division is a fair part of a tiny head's time.
    const int64_t index = count == 1 ? task : task / count;
    const GroupTask group(run, layout, index, own);
    const int64_t next = task + 1;
    const std::byte* upcoming = nullptr;
    if (next < tasks && keys.size() >= kLeastPrefetchedKeys) {
      const int64_t head = next / count * layout.heads;
      upcoming = run.keys.rows(head / geometry.heads, head % geometry.heads)
                     .run((chunks.begin + next % count) * kChunkKeys, geometry.keys)
                     .data;
    }
    float* place = count == 1 ? own + layout.found : found + task * layout.task_size;
    group.sum_chunk(chunks.begin + task - index * count, place, upcoming);
    if (count == 1) group.merge(place, chunks.begin);
  });
  if (count == 1) return;
  pool_for(count * geometry.value_features).for_each(layout.groups, [&](int64_t group, int thread) {
    GroupTask(run, layout, group, scratch + thread * layout.thread_size)
        .merge(found + group * count * layout.task_size, chunks.begin);
  });
}

}  // namespace

Step plan_streamed_attention(const AttentionPlan& plan) {
  const GroupLayout layout(plan.geometry);
  const int64_t tasks = layout.most_chunks > 1 ? layout.groups * layout.most_chunks : 0;
  return {.description = "attention streamed",
          .run = [plan, layout](KernelContext& context) { run_streamed(plan, layout, context); },
          .scratch_bytes = (plan.threads * layout.thread_size + tasks * layout.task_size) * sizeof(float)};
}

}  // namespace sardonyx::cpu
