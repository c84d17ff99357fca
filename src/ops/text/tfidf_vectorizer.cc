#include <algorithm>
#include <unordered_map>

#include "base/copy.h"
#include "base/interruption.h"
#include "ops/core/registry.h"
#include "ops/ml/lookup.h"

namespace sardonyx {
namespace {

/// Counts n-grams by walking a trie of them from each position of a row.
class TfIdfVectorizer final : public Op {
 public:
  explicit TfIdfVectorizer(AttributeReader& attributes)
      : pool_(get_list(attributes, {"pool_strings", "pool_int64s"})),
        mode_(attributes.choice<Mode>("mode",
                                      {{"TF", Mode::kTf}, {"IDF", Mode::kIdf}, {"TFIDF", Mode::kTfIdf}})),
        shortest_(attributes.get<int64_t>("min_gram_length")),
        longest_(attributes.get<int64_t>("max_gram_length")),
        most_skipped_(attributes.get<int64_t>("max_skip_count")),
        columns_(attributes.get<Ints>("ngram_indexes")),
        weights_(attributes.get<std::vector<float>>("weights", {})) {
    require(shortest_ >= 1 && shortest_ <= longest_, "n-grams cannot have lengths from {} to {}", shortest_,
            longest_);
    require(most_skipped_ >= 0, "'max_skip_count' is negative");
    require(weights_.empty() || weights_.size() == columns_.size(),
            "there are {} 'ngram_indexes', but {} 'weights'", columns_.size(), weights_.size());
    if (weights_.empty() || mode_ == Mode::kTf) weights_.assign(columns_.size(), 1);
    for (const int64_t column : columns_) width_ = std::max(width_, element_count(Shape{column}) + 1);
    build_trie(attributes.get<Ints>("ngram_counts"));
  }

  void infer(ShapeContext& context) const override {
    pool_.check_type(context.dtype(0));
    context.set_dtype(0, DType::kFloat32);
    const Dims& shape = context.shape(0);
    require(shape.size() <= 2, "the input must have the shape [C] or [N, C]");
    context.set_shape(0, shape.size() == 2 ? Dims{shape[0], width_} : Dims{width_});
  }

  void compute(KernelContext& context) const override {
    const Ints tokens = pool_.find(context.input(0));
    Tensor& output = context.output();
    fill_zero(output);
    const int64_t rows = output.size() / width_;
    const int64_t length = std::ssize(tokens) / rows;
    context.pool().for_ranges(rows, 50 * length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        count(std::span(tokens).subspan(row * length, length), output.data<float>() + row * width_);
      }
    });
  }

 private:
  enum class Mode { kTf, kIdf, kTfIdf };
  static constexpr int64_t kNoGram = -1;

  int64_t edge(int64_t node, int64_t token) const { return node * (pool_.keys().size() + 1) + token; }

  /// `starts` tells where the 1-grams, the 2-grams and so on begin in the pool.
  void build_trie(Ints starts) {
    const Ints tokens = pool_.find(pool_.keys());
    starts.push_back(std::ssize(tokens));
    require(starts[0] >= 0 && std::ranges::is_sorted(starts),
            "'ngram_counts' must rise, and stay within the pool");
    int64_t gram = 0;
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      require((starts[n] - starts[n - 1]) % n == 0, "the pool ends its {}-grams in the middle of one", n);
      for (int64_t start = starts[n - 1]; start < starts[n]; start += n, ++gram) {
        int64_t node = 0;
        for (int64_t i = start; i < start + n; ++i) {
          node = children_.try_emplace(edge(node, tokens[i]), std::ssize(grams_)).first->second;
          if (node == std::ssize(grams_)) grams_.push_back(kNoGram);
        }
        require(grams_[node] == kNoGram, "n-grams {} and {} of the pool are the same", grams_[node], gram);
        grams_[node] = gram;
      }
    }
    require(gram <= std::ssize(columns_), "the pool has {} n-grams, but there are {} 'ngram_indexes'", gram,
            columns_.size());
  }

  void count(std::span<const int64_t> tokens, float* out) const {
    const int64_t length = std::ssize(tokens);
    WorkMeter meter;
    for (int64_t skip = 0; skip <= most_skipped_ && skip < length; ++skip) {
      // Single tokens are the same at every skip, and count once.
      const int64_t shortest = skip == 0 ? shortest_ : std::max<int64_t>(shortest_, 2);
      for (int64_t start = 0; start < length; ++start) {
        int64_t node = 0;
        for (int64_t n = 1, i = start; n <= longest_ && i < length; ++n, i += skip + 1) {
          meter.count(1);
          // Padding and unknown words are most of the tokens.
          if (tokens[i] == pool_.keys().size()) break;
          const auto child = children_.find(edge(node, tokens[i]));
          if (child == children_.end()) break;
          node = child->second;
          const int64_t gram = grams_[node];
          if (n < shortest || gram == kNoGram) continue;
          float& score = out[columns_[gram]];
          score = (mode_ == Mode::kIdf ? 0 : score) + weights_[gram];
        }
      }
    }
  }

  KeyIndex pool_;
  Mode mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  /// For each n-gram of the pool.
  Ints columns_;
  std::vector<float> weights_;
  int64_t width_ = 0;
  std::unordered_map<int64_t, int64_t> children_;
  /// The n-gram that ends at each node of the trie, whose root is node 0.
  Ints grams_{kNoGram};
};

const OpRegistration kRegistration{{"TfIdfVectorizer", make_op<TfIdfVectorizer>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
