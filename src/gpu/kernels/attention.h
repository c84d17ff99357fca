#pragma once

#include "gpu/kernels/fragments.h"

namespace sardonyx::gpu {

/// Attention with a running softmax. Each warp owns 16 queries. The block works on one tile of keys and
/// values while it fetches the next.
template <class T, int kFeatures>
class AttentionBlock {
 public:
  SARDONYX_DEVICE explicit AttentionBlock(const AttentionJob& job) : job_(job) {
    const int64_t blocks_of_head = (job.queries + kQueries - 1) / kQueries;
    const int64_t matrix = block_index() / blocks_of_head;
    sample_ = matrix / job.heads;
    head_ = matrix - sample_ * job.heads;
    first_query_ = (block_index() - matrix * blocks_of_head) * kQueries;
    query_count_ = static_cast<int>(lesser_of<int64_t>(job.queries - first_query_, kQueries));
    key_count_ = clamped<int64_t>(entry(job.key_counts, job.keys), 0, job.keys);
    position_ = entry(job.query_starts, 0) + first_query_;
    keys_ = matrix_of<T>(job.key);
    values_ = matrix_of<T>(job.value);
    bias_ = job.bias.data ? matrix_of<T>(job.bias) : nullptr;
    keep_ = job.keep.data ? matrix_of<bool>(job.keep) : nullptr;
  }

  SARDONYX_DEVICE void run() {
    T* queries = static_cast<T*>(shared_memory());
    const auto tile = [&](int buffer) { return queries + (kQueries + buffer * 2 * kKeys) * kPitch; };
    const int warp_row = thread_index() / kWarp * 16;
    const int64_t begin = begin_key(0);
    const int64_t end = end_key(query_count_ - 1);

    fetch<kQueries>(job_.query, matrix_of<T>(job_.query) + first_query_ * job_.query.row_stride, query_count_,
                    job_.key_features, queries);
    if (begin < end) fetch_tile(begin, end, tile(0));
    finish_copies();
    sync_block();
    if (job_.query_factor != 1) scale_queries(queries + warp_row * kPitch);
    Fragments<kFeatures> mixed{};
    int buffer = 0;
    for (int64_t first = begin; first < end; first += kKeys, buffer ^= 1) {
      if (first + kKeys < end) fetch_tile(first + kKeys, end, tile(buffer ^ 1));
      if (warp_row < query_count_) {
        Fragments<kKeys> scores{};
        scores.template add_dot_products<kFeatures>(queries + warp_row * kPitch, tile(buffer), kPitch);
        mask(first, tile(buffer), scores);
        exponentiate(scores, mixed);
        mixed.add_product(scores, tile(buffer) + kKeys * kPitch, kPitch);
      }
      finish_copies();
      sync_block();
    }
    normalize(mixed, queries);
    sync_block();
    write(queries);
  }

 private:
  static constexpr int kQueries = AttentionJob::kQueries;
  static constexpr int kThreads = AttentionJob::kThreads;
  static constexpr int kKeys = AttentionJob::kKeyTileBytes / sizeof(T);
  static constexpr int kPitch = kFeatures + AttentionJob::kPaddingBytes / sizeof(T);
  /// The elements that one instruction moves.
  static constexpr int kUnit = 16 / sizeof(T);

  struct alignas(16) Unit {
    T items[kUnit];
  };
  /// What the masks do to a key's score, if that is the same for every query. It lies in the key's padding.
  struct alignas(8) KeyMask {
    float addend;
    int is_kept;
  };

  SARDONYX_DEVICE int64_t entry(const AttentionJob::Counts& counts, int64_t fallback) const {
    constexpr int64_t kFar = int64_t{1} << 60;
    return counts.data ? clamped(counts.data[sample_ * counts.stride], -kFar, kFar) : fallback;
  }
  // Queries are numbered within the block.
  SARDONYX_DEVICE int64_t begin_key(int query) const {
    return clamped<int64_t>(position_ + query - job_.keys_before, 0, key_count_);
  }
  SARDONYX_DEVICE int64_t end_key(int query) const {
    return clamped<int64_t>(position_ + query + job_.keys_after + 1, 0, key_count_);
  }
  SARDONYX_DEVICE static int own_query(int half) {
    return thread_index() / kWarp * 16 + thread_index() % kWarp / 4 + 8 * half;
  }

  template <class Element>
  SARDONYX_DEVICE Element* matrix_of(const AttentionJob::View& view) const {
    return static_cast<Element*>(view.data) + sample_ * view.sample_stride +
           (view.group == 1 ? head_ : head_ / view.group) * view.head_stride;
  }
  SARDONYX_DEVICE bool masks_by_key() const {
    return (!bias_ || job_.bias.row_stride == 0) && (!keep_ || job_.keep.row_stride == 0);
  }
  SARDONYX_DEVICE static KeyMask& mask_of(T* keys, int key) {
    return *reinterpret_cast<KeyMask*>(keys + key * kPitch + kFeatures);
  }

  /// Shares kRows rows among the threads: in units if the matrix allows that, and otherwise in elements. Each
  /// body takes a row and a feature.
  template <int kRows, class OnUnit, class OnElement>
  SARDONYX_DEVICE static void share(const AttentionJob::View& view, const T* start, int features,
                                    const OnUnit& on_unit, const OnElement& on_element) {
    constexpr int kUnits = kFeatures / kUnit;
    if (view.column_stride == 1 && (features | view.row_stride) % kUnit == 0 &&
        reinterpret_cast<uintptr_t>(start) % sizeof(Unit) == 0) {
      SARDONYX_UNROLLED for (int row = 0; row < kRows; row += kThreads / kUnits) {
        on_unit(row + thread_index() / kUnits, thread_index() % kUnits * kUnit);
      }
    } else {
      SARDONYX_ROLLED for (int index = thread_index(); index < kRows * kFeatures; index += kThreads) {
        on_element(index / kFeatures, index % kFeatures);
      }
    }
  }

  /// Starts a copy into shared memory, with zeros beyond the rows and the features that there are.
  template <int kRows>
  SARDONYX_DEVICE static void fetch(const AttentionJob::View& view, const T* in, int rows, int features,
                                    T* out) {
    share<kRows>(
        view, in, features,
        [&](int row, int feature) {
          const bool exists = row < rows && feature < features;
          start_copy(out + row * kPitch + feature, exists ? in + row * view.row_stride + feature : in,
                     exists);
        },
        [&](int row, int feature) {
          const bool exists = row < rows && feature < features;
          out[row * kPitch + feature] =
              exists ? in[row * view.row_stride + feature * view.column_stride] : T{};
        });
  }

  /// Each warp scales its own rows.
  SARDONYX_DEVICE void scale_queries(T* rows) const {
    constexpr int kUnits = kFeatures / kUnit;
    SARDONYX_ROLLED for (int index = thread_index() % kWarp; index < 16 * kUnits; index += kWarp) {
      auto* place = reinterpret_cast<Unit*>(rows + index / kUnits * kPitch + index % kUnits * kUnit);
      Unit unit = *place;
      SARDONYX_UNROLLED for (T& item : unit.items) item =
          cast_to<T>(cast_to<float>(item) * job_.query_factor);
      *place = unit;
    }
    sync_warp();
  }

  SARDONYX_DEVICE void fetch_tile(int64_t first, int64_t end, T* out) const {
    const auto count = static_cast<int>(lesser_of<int64_t>(end - first, kKeys));
    fetch<kKeys>(job_.key, keys_ + first * job_.key.row_stride, count, job_.key_features, out);
    fetch<kKeys>(job_.value, values_ + first * job_.value.row_stride, count, job_.value_features,
                 out + kKeys * kPitch);
    if (thread_index() >= kKeys || !masks_by_key()) return;
    const int64_t key = first + lesser_of(thread_index(), count - 1);
    const bool is_kept = !keep_ || keep_[key * job_.keep.column_stride];
    const float bias = bias_ ? cast_to<float>(bias_[key * job_.bias.column_stride]) : 0;
    mask_of(out, thread_index()) = {is_kept ? bias : job_.fill + bias, is_kept};
  }

  /// Calls body(score, the mask's element for it). Scores beyond the mask get one from its edge.
  template <class Element, class Body>
  SARDONYX_DEVICE void with_mask(const AttentionJob::View& view, const Element* matrix, int64_t first_key,
                                 Fragments<kKeys>& scores, const Body& body) const {
    const auto last = static_cast<int>(lesser_of<int64_t>(job_.keys - first_key, kKeys)) - 1;
    scores.for_each([&](int half, int column, float& score) {
      const int64_t query = first_query_ + lesser_of(own_query(half), query_count_ - 1);
      const Element* row = matrix + query * view.row_stride + first_key * view.column_stride;
      body(score, row[lesser_of(column, last) * view.column_stride]);
    });
  }

  /// Turns dot products into scores.
  SARDONYX_DEVICE void mask(int64_t first_key, T* keys, Fragments<kKeys>& scores) const {
    float scale = job_.scale;
    if (job_.softcap != 0) {
      const float inner = scale / job_.softcap;
      scores.for_each([&](int, int, float& score) { score = tanhf(score * inner); });
      scale = job_.softcap;
    }
    if (masks_by_key()) {
      scores.for_each([&](int, int column, float& score) {
        const KeyMask key = mask_of(keys, column);
        score = key.is_kept ? score * scale + key.addend : key.addend;
      });
    } else {
      scores.for_each([&](int, int, float& score) { score *= scale; });
      if (keep_) {
        with_mask(job_.keep, keep_, first_key, scores,
                  [&](float& score, bool is_kept) { score = is_kept ? score : job_.fill; });
      }
      if (bias_) {
        with_mask(job_.bias, bias_, first_key, scores,
                  [](float& score, T bias) { score += cast_to<float>(bias); });
      }
    }
    if (begin_key(query_count_ - 1) <= first_key && end_key(0) >= first_key + kKeys) return;
    const auto in_tile = [&](int64_t key) {
      return static_cast<int>(clamped<int64_t>(key - first_key, 0, kKeys));
    };
    const int begins[2] = {in_tile(begin_key(own_query(0))), in_tile(begin_key(own_query(1)))};
    const int ends[2] = {in_tile(end_key(own_query(0))), in_tile(end_key(own_query(1)))};
    scores.for_each([&](int half, int column, float& score) {
      if (column < begins[half] || column >= ends[half]) score = -kInfinity;
    });
  }

  /// Turns scores into exp(score - the greatest so far), and brings what was summed before to that scale. A
  /// score of NaN or infinity makes its row's total NaN.
  SARDONYX_DEVICE void exponentiate(Fragments<kKeys>& scores, Fragments<kFeatures>& mixed) {
    float greatest[2] = {greatest_[0], greatest_[1]};
    scores.for_each([&](int half, int, float score) { greatest[half] = fmaxf(greatest[half], score); });
    float shift[2];
    float decay[2];
    SARDONYX_UNROLLED for (int half = 0; half < 2; ++half) {
      for (int lanes = 1; lanes < 4; lanes *= 2)
        greatest[half] = fmaxf(greatest[half], shuffle_xor(greatest[half], lanes));
      // A row that is wholly masked so far must stay zero, for a later tile may have its keys.
      shift[half] = greatest[half] == -kInfinity ? 0 : greatest[half];
      decay[half] = power_of_two((greatest_[half] - shift[half]) * kLog2E);
      greatest_[half] = greatest[half];
      total_[half] *= decay[half];
    }
    scores.for_each([&](int half, int, float& score) {
      score = power_of_two((score - shift[half]) * kLog2E);
      total_[half] += score;
    });
    mixed.for_each([&](int half, int, float& sum) { sum *= decay[half]; });
  }

  SARDONYX_DEVICE void normalize(Fragments<kFeatures>& mixed, T* out) {
    bool is_zero[2];
    float factor[2];
    SARDONYX_UNROLLED for (int half = 0; half < 2; ++half) {
      float total = total_[half];
      for (int lanes = 1; lanes < 4; lanes *= 2) total += shuffle_xor(total, lanes);
      is_zero[half] = begin_key(own_query(half)) >= end_key(own_query(half)) ||
                      (total == 0 ? job_.zeros_if_masked : job_.zeros_if_undefined && is_nan(total));
      factor[half] = reciprocal(total);
    }
    bool is_finite[2] = {true, true};
    mixed.for_each([&](int half, int feature, float sum) {
      is_finite[half] &= fabsf(sum) < kInfinity;
      out[own_query(half) * kPitch + feature] = cast_to<T>(is_zero[half] ? 0 : sum * factor[half]);
    });
    // A row whose weights are NaN has nothing to mend.
    const auto is_spoilt = [&](int half) {
      return !is_finite[half] && (is_zero[half] || (factor[half] > 0 && factor[half] < kInfinity));
    };
    const bool is_upper_spoilt = is_spoilt(0);
    const bool is_lower_spoilt = is_spoilt(1);
    SARDONYX_ROLLED for (int half = 0; half < 2; ++half) {
      const int query = own_query(half);
      if ((half == 0 ? is_upper_spoilt : is_lower_spoilt) && query < query_count_)
        mend(query, half == 0 ? is_zero[0] : is_zero[1], out);
    }
  }

  /// What mask() gives for a key that the query sees, from global memory and by one lane alone.
  SARDONYX_DEVICE float score_of(int query, int64_t key) const {
    const auto at = [row = first_query_ + query](const AttentionJob::View& view, int64_t column) {
      return row * view.row_stride + column * view.column_stride;
    };
    const T* queries = matrix_of<T>(job_.query);
    float dot = 0;
    SARDONYX_ROLLED for (int i = 0; i < job_.key_features; ++i) {
      dot += cast_to<float>(queries[at(job_.query, i)]) * job_.query_factor *
             cast_to<float>(keys_[key * job_.key.row_stride + i * job_.key.column_stride]);
    }
    float score =
        job_.softcap == 0 ? dot * job_.scale : tanhf(dot * (job_.scale / job_.softcap)) * job_.softcap;
    if (keep_ && !keep_[at(job_.keep, key)]) score = job_.fill;
    return bias_ ? score + cast_to<float>(bias_[at(job_.bias, key)]) : score;
  }

  /// In a tile, a weight of zero lets in a NaN that the query does not see, and weights that are not yet
  /// normalised can make a sum of large values overflow. So this lane computes its share of such a row again,
  /// as a running mean over the keys that the query sees.
  SARDONYX_DEVICE void mend(int query, bool has_zero_weights, T* results) const {
    const auto for_own_features = [&](const auto& body) {
      SARDONYX_ROLLED for (int i = thread_index() % 4 * 2; i < job_.value_features; i += i % 2 == 0 ? 1 : 7)
          body(i);
    };
    // The tiles are free by now.
    float* means = reinterpret_cast<float*>(results + kQueries * kPitch) + query * kFeatures;
    for_own_features([&](int i) { means[i] = 0; });
    float greatest = -kInfinity;
    float total = 0;
    SARDONYX_ROLLED for (int64_t key = begin_key(query); key < end_key(query); ++key) {
      const float score = has_zero_weights ? -kInfinity : score_of(query, key);
      const float before = greatest;
      greatest = fmaxf(greatest, score);
      const float shift = greatest == -kInfinity ? 0 : greatest;
      const float earlier = total * power_of_two((before - shift) * kLog2E);
      const float weight = power_of_two((score - shift) * kLog2E);
      total = earlier + weight;
      // The total is at least 1, unless every key so far is masked.
      const float divisor = fmaxf(total, 1);
      const float kept = earlier / divisor;
      const float added = weight / divisor;
      const T* values = values_ + key * job_.value.row_stride;
      for_own_features([&](int i) {
        means[i] = means[i] * kept + added * cast_to<float>(values[i * job_.value.column_stride]);
      });
    }
    for_own_features([&](int i) { results[query * kPitch + i] = cast_to<T>(means[i]); });
  }

  SARDONYX_DEVICE void write(const T* results) const {
    const AttentionJob::View& view = job_.output;
    T* out = matrix_of<T>(view) + first_query_ * view.row_stride;
    share<kQueries>(
        view, out, job_.value_features,
        [&](int row, int feature) {
          if (row >= query_count_ || feature >= job_.value_features) return;
          *reinterpret_cast<Unit*>(out + row * view.row_stride + feature) =
              *reinterpret_cast<const Unit*>(results + row * kPitch + feature);
        },
        [&](int row, int feature) {
          if (row >= query_count_ || feature >= job_.value_features) return;
          out[row * view.row_stride + feature * view.column_stride] = results[row * kPitch + feature];
        });
  }

  const AttentionJob& job_;
  int64_t sample_;
  int64_t head_;
  int64_t first_query_;
  int query_count_;
  int64_t key_count_;
  /// Of the block's first query, among the keys.
  int64_t position_;
  const T* keys_;
  const T* values_;
  const T* bias_;
  const bool* keep_;
  // Of this lane's two rows. The total is this lane's share.
  float greatest_[2] = {-kInfinity, -kInfinity};
  float total_[2] = {0, 0};
};

}  // namespace sardonyx::gpu
