// Linear models and support vector machines, as products of float32 rows with their vectors.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "cpu/product/direct_product.h"
#include "cpu/product/unpacked_products.h"
#include "cpu/row_math.h"
#include "ops/ml/vector_model.h"

namespace sardonyx::cpu {
namespace {

using KernelType = KernelFunction::Type;

/// With a linear kernel, each sum is the product with one weighted sum of the vectors.
std::vector<double> summed_vectors(const VectorModel::Terms& terms, int64_t features) {
  std::vector<double> vectors;
  for (int64_t segment = 0; segment < terms.segments(); ++segment) {
    for (int64_t row = 0; row < terms.weight_rows(); ++row) {
      std::vector<double> sum(features);
      for (int64_t i = terms.starts[segment]; i < terms.starts[segment + 1]; ++i) {
        const double weight = terms.weights[row * terms.vector_count + i];
        for (int64_t k = 0; k < features; ++k) sum[k] += weight * terms.vectors[i * features + k];
      }
      vectors.insert(vectors.end(), sum.begin(), sum.end());
    }
  }
  return vectors;
}

/// Gives each row's kernel function with each vector, plus an intercept. The function is not polynomial.
class Similarities {
 public:
  /// `intercepts` are for a linear kernel, and may be null.
  Similarities(const Lowering& lowering, const KernelFunction& function, std::vector<float> vectors,
               int64_t features, const std::vector<double>* intercepts)
      : kernels_(lowering.kernels),
        function_(function),
        features_(features),
        count_(std::ssize(vectors) / features) {
    if (intercepts) bias_.assign(intercepts->begin(), intercepts->end());
    if (function.type == KernelType::kSigmoid) {
      for (float& value : vectors) value = static_cast<float>(value * function.gamma);
      bias_.assign(count_, static_cast<float>(function.offset));
    }
    const bool is_radial = function.type == KernelType::kRadial;
    if (!is_radial && suits_dot_products(kernels_.matrices->floats, features, count_)) {
      few_vectors_ = std::move(vectors);
      return;
    }
    packed_ = DirectWeights::of_matrix(kernels_,
                                       is_radial ? *kernels_.matrices->distance_tiles : kernels_.float_tiles,
                                       {.data = vectors.data(), .depth_stride = 1, .column_stride = features},
                                       features, count_, lowering.pool, &lowering.memory);
  }

  int64_t count() const { return count_; }

  void compute(const float* features, int64_t rows, float* out) const {
    const Destination to{.data = out, .pitch = count_, .bias = bias_.empty() ? nullptr : bias_.data()};
    if (packed_) {
      packed_->layout.multiply(features, features_, rows, packed_->data.get(), {0, count_}, to);
    } else {
      kernels_.matrices->floats.multiply_by_columns({.left = {features, features_},
                                                     .right = {few_vectors_.data(), features_},
                                                     .rows = rows,
                                                     .depth = features_,
                                                     .columns = count_,
                                                     .out = to});
    }
    const int64_t size = rows * count_;
    switch (function_.type) {
      case KernelType::kSigmoid: return map_row(kernels_, Opcode::kTanh, out, out, size);
      case KernelType::kRadial:
        combine_row(kernels_, Opcode::kMul, out, static_cast<float>(-function_.gamma), out, size);
        return map_row(kernels_, Opcode::kExp, out, out, size);
      default: return;
    }
  }

 private:
  const Kernels& kernels_;
  KernelFunction function_;
  int64_t features_;
  int64_t count_;
  std::vector<float> bias_;
  /// One of these two holds the vectors.
  std::vector<float> few_vectors_;
  std::optional<DirectWeights> packed_;
};

class TunedModel {
 public:
  TunedModel(const Lowering& lowering, const VectorModel& model)
      : kernels_(lowering.kernels),
        model_(model),
        terms_(model.terms()),
        features_(std::ssize(terms_.vectors) / terms_.vector_count),
        weighs_results_(!terms_.weights.empty() && terms_.kernel.type != KernelType::kLinear),
        gives_scores_(model.intercepts() && model.transform() != PostTransform::kProbit &&
                      model.transform() != PostTransform::kSoftmaxZero) {
    if (!terms_.weights.empty() && terms_.kernel.type == KernelType::kLinear) {
      wide_vectors_ = summed_vectors(terms_, features_);
    } else if (terms_.kernel.type == KernelType::kPolynomial) {
      wide_vectors_.assign(terms_.vectors.begin(), terms_.vectors.end());
    } else {
      similarities_.emplace(lowering, terms_.kernel, terms_.vectors, features_,
                            gives_scores_ ? model.intercepts() : nullptr);
    }
  }

  Step plan(const StepShapes& shapes) const {
    // The results of a block stay in the cache, and there are enough rows to repay reading the vectors.
    constexpr int64_t kResultsOfBlock = 1 << 14;
    constexpr int64_t kLeastRows = 24;
    constexpr int64_t kLeastWorkOfBlock = 1 << 17;
    const int64_t rows = element_count(shapes.input(0)) / features_;
    const int64_t count = result_count();
    const int64_t for_cache = std::clamp(kResultsOfBlock / count, kLeastRows, PanelLayout::kMostRows);
    const int64_t for_threads =
        std::max(ceil_div(rows, shapes.threads), kLeastWorkOfBlock / (count * features_));
    const int64_t block_rows = std::min({for_cache, for_threads, rows});
    const int64_t slice = Memory(*this, block_rows, nullptr).words;

    const auto run = [=, this](KernelContext& context) {
      const Tensor& input = context.input(0);
      const Tensor features = converted(input, DType::kFloat32);
      Tensor* scores = model_.scores_of(context);
      const std::span classes(reinterpret_cast<int64_t*>(context.scratch()), rows);
      context.pool().for_each(ceil_div(rows, block_rows), [&](int64_t block, int thread) {
        const Memory memory(*this, block_rows,
                            scratch_floats(context) + in_whole_lines(2 * rows) + thread * slice);
        const int64_t first = block * block_rows;
        predict(
            {.exact = {is_float(input.dtype()) ? input : features, first, std::min(block_rows, rows - first)},
             .features = features.data<float>() + first * features_,
             .scores = scores ? scores->data<float>() + first * model_.score_count() : memory.unread_scores,
             .classes = &classes[first]},
            memory);
      });
      model_.write_labels(context, classes);
    };
    return {"vector model", run, (in_whole_lines(2 * rows) + shapes.threads * slice) * sizeof(Word)};
  }

 private:
  /// The rows whose results are widened together.
  static constexpr int64_t kWideRows = 4;

  /// What a thread needs for a block. Without a start, this only counts the words.
  struct Memory {
    Memory(const TunedModel& owner, int64_t rows, Word* start) {
      const auto take = [&]<class T>(T*& part, int64_t count) {
        part = start ? reinterpret_cast<T*>(start + words) : nullptr;
        words += in_whole_lines(count * int64_t{sizeof(T) / sizeof(Word)});
      };
      const int64_t scores = rows * owner.model_.score_count();
      take(results, rows * owner.result_count());
      take(unread_scores, scores);
      take(wide_results, owner.weighs_results_ ? kWideRows * owner.result_count() : 0);
      take(wide_features, owner.similarities_ ? 0 : kWideRows * owner.features_);
      take(sums, rows * owner.terms_.sum_count());
      take(wide_scores, scores);
    }

    int64_t words = 0;
    float* results;
    float* unread_scores;
    double* wide_results;
    double* wide_features;
    double* sums;
    double* wide_scores;
  };

  struct Block {
    FeatureRows exact;
    const float* features;
    float* scores;
    int64_t* classes;
  };

  int64_t result_count() const {
    return similarities_ ? similarities_->count() : std::ssize(wide_vectors_) / features_;
  }

  /// Linear and polynomial kernels are unbounded. On features that are not centred, the sums of two classes
  /// are then huge and nearly cancel.
  void predict_in_float64(const Block& block, const Memory& memory) const {
    const int64_t rows = block.exact.count;
    const int64_t count = result_count();
    const ProductKernels& doubles = kernels_.matrices->doubles;
    const int64_t pitch = features_ * doubles.words;
    for (int64_t first = 0; first < rows; first += kWideRows) {
      const Range part{first, std::min(first + kWideRows, rows)};
      const float* in = block.features + first * features_;
      double* out = weighs_results_ ? memory.wide_results : memory.sums + first * count;
      generate_blocked(memory.wide_features, part.size() * features_, [in](int64_t i) { return in[i]; });
      doubles.multiply_by_columns({.left = {reinterpret_cast<const Word*>(memory.wide_features), pitch},
                                   .right = {reinterpret_cast<const Word*>(wide_vectors_.data()), pitch},
                                   .rows = part.size(),
                                   .depth = features_,
                                   .columns = count,
                                   .out = {reinterpret_cast<Word*>(out), count * doubles.words}});
      if (!weighs_results_) continue;
      raise({out, out + part.size() * count});
      weigh(part, memory);
    }
    model_.decide(memory.sums, rows, memory.wide_scores, block.classes);
    store_scores(memory.wide_scores, rows, block.scores);

    // An infinite feature gives NaN or an infinity according to the order of the sums.
    const int64_t sum_count = terms_.sum_count();
    for (int64_t row = 0; row < rows; ++row) {
      const std::span sums(memory.sums + row * sum_count, sum_count);
      if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); }))
        predict_portably(block, row, memory);
    }
  }

  void predict_portably(const Block& block, int64_t row, const Memory& memory) const {
    model_.predict({block.exact.matrix, block.exact.first + row, 1}, memory.wide_scores, block.classes + row);
    store_scores(memory.wide_scores, 1, block.scores + row * model_.score_count());
  }

  void raise(std::span<double> products) const {
    const KernelFunction function = terms_.kernel;
    for (double& product : products) {
      const double base = function.gamma * product + function.offset;
      if (function.degree == 2) {
        product = base * base;
      } else if (function.degree == 3) {
        product = base * base * base;
      } else {
        product = std::pow(base, function.degree);
      }
    }
  }

  void predict(const Block& block, const Memory& memory) const {
    if (!similarities_) return predict_in_float64(block, memory);
    const int64_t rows = block.exact.count;
    const int64_t count = result_count();
    similarities_->compute(block.features, rows, memory.results);
    if (gives_scores_) {
      finish_scores(memory.results, block);
    } else {
      add_up(rows, memory);
      model_.decide(memory.sums, rows, memory.wide_scores, block.classes);
      store_scores(memory.wide_scores, rows, block.scores);
    }

    // What is not finite in float32 may be so in the portable kernel's float64.
    if (is_finite(memory.results, rows * count)) return;
    for (int64_t row = 0; row < rows; ++row) {
      const std::span results(memory.results + row * count, count);
      if (!std::ranges::all_of(results, [](float result) { return std::isfinite(result); }))
        predict_portably(block, row, memory);
    }
  }

  /// False too if only their sum is not.
  bool is_finite(const float* values, int64_t count) const {
    float sum = 0;
    kernels_.reduce_rows(Reduction::kSum, values, 1, count, 1, &sum);
    return std::isfinite(sum);
  }

  /// The sums of two classes nearly cancel, so they are formed in float64.
  void add_up(int64_t rows, const Memory& memory) const {
    const int64_t count = result_count();
    const auto widen = [&](Range part, double* out) {
      const float* in = memory.results + part.begin * count;
      generate_blocked(out, part.size() * count, [in](int64_t i) { return in[i]; });
    };
    if (!weighs_results_) return widen({0, rows}, memory.sums);
    for (int64_t first = 0; first < rows; first += kWideRows) {
      const Range part{first, std::min(first + kWideRows, rows)};
      widen(part, memory.wide_results);
      weigh(part, memory);
    }
  }

  /// Forms the sums of a few rows from their wide results.
  void weigh(Range rows, const Memory& memory) const {
    const ProductKernels& doubles = kernels_.matrices->doubles;
    const int64_t pitch = result_count() * doubles.words;
    const int64_t sum_count = terms_.sum_count();
    const int64_t weight_rows = terms_.weight_rows();
    for (int64_t segment = 0; segment < terms_.segments(); ++segment) {
      const int64_t start = terms_.starts[segment];
      doubles.multiply_by_columns(
          {.left = {reinterpret_cast<const Word*>(memory.wide_results + start), pitch},
           .right = {reinterpret_cast<const Word*>(terms_.weights.data() + start), pitch},
           .rows = rows.size(),
           .depth = terms_.starts[segment + 1] - start,
           .columns = weight_rows,
           .out = {reinterpret_cast<Word*>(memory.sums + rows.begin * sum_count + segment * weight_rows),
                   sum_count * doubles.words}});
    }
  }

  void store_scores(double* scores, int64_t rows, float* out) const {
    const std::span all(scores, rows * model_.score_count());
    model_.apply_transform(all);
    std::ranges::copy(all, out);
  }

  /// Chooses the classes and applies the post transform, in float32.
  void finish_scores(const float* scores, const Block& block) const {
    const int64_t rows = block.exact.count;
    const int64_t width = model_.score_count();
    for (int64_t row = 0; row < rows; ++row) {
      const float* own = scores + row * width;
      int64_t best = 0;
      float greatest = own[0];
      // The best class of a row is hard to predict, so this has no branch.
      for (int64_t i = 1; i < width; ++i) {
        best += (i - best) * int64_t{own[i] > greatest};
        greatest = std::max(greatest, own[i]);
      }
      block.classes[row] = best;
    }
    if (model_.transform() == PostTransform::kSoftmax) return softmax(scores, block);
    const bool is_logistic = model_.transform() == PostTransform::kLogistic;
    map_row(kernels_, is_logistic ? Opcode::kSigmoid : Opcode::kCopy, scores, block.scores, rows * width);
  }

  void softmax(const float* scores, const Block& block) const {
    const int64_t rows = block.exact.count;
    const int64_t width = model_.score_count();
    float* const out = block.scores;
    if (width >= int64_t{2} * kernels_.lanes) {
      for (int64_t start = 0; start < rows * width; start += width) {
        const float sum = kernels_.exponentiate({}, scores + start, width, out + start).sum;
        combine_row(kernels_, Opcode::kDiv, out + start, sum, out + start, width);
      }
      return;
    }
    // Short rows fill vectors only together.
    for (int64_t row = 0; row < rows; ++row) {
      const float greatest = scores[row * width + block.classes[row]];
      for (int64_t i = row * width; i < (row + 1) * width; ++i) out[i] = scores[i] - greatest;
    }
    map_row(kernels_, Opcode::kExp, out, out, rows * width);
    for (float* row = out; row < out + rows * width; row += width) {
      const float factor = 1 / std::accumulate(row, row + width, 0.0F);
      for (int64_t i = 0; i < width; ++i) row[i] *= factor;
    }
  }

  const Kernels& kernels_;
  const VectorModel& model_;
  const VectorModel::Terms& terms_;
  int64_t features_;
  /// Whether the sums are not the results of `similarities_`, but are formed from them.
  bool weighs_results_;
  /// Whether those results are the scores, before a post transform that has vector kernels.
  bool gives_scores_;
  /// One of these two holds the vectors.
  std::optional<Similarities> similarities_;
  std::vector<double> wide_vectors_;
};

std::unique_ptr<Kernel> lower_vector_model(const Lowering& lowering) {
  const auto* model = lowering.as<VectorModel>();
  if (!model) return nullptr;
  // Support vectors are samples that were rounded to float32, so rounding a row adds an error of the same
  // size. A linear model's coefficients may be exact.
  const bool has_support_vectors = !model->terms().weights.empty();
  if (lowering.node.input(0)->fact.dtype == DType::kFloat64 && !has_support_vectors) return nullptr;
  return make_kernel([tuned = std::make_shared<const TunedModel>(lowering, *model)](
                         const StepShapes& shapes) { return tuned->plan(shapes); });
}

bool is_feature_type(DType dtype) {
  return is_float32(dtype) || dtype == DType::kFloat64 || is_integer(dtype);
}

const KernelRegistration kRegistration{is_feature_type, {lower_vector_model}};

}  // namespace
}  // namespace sardonyx::cpu
