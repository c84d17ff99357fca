#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/interruption.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

struct Box {
  float low[2];
  float high[2];
  float area;
};

Box make_box(const float* values, bool is_centered) {
  Box box{{}, {}, 1};
  for (int axis = 0; axis < 2; ++axis) {
    const float first = values[axis];
    const float second = values[axis + 2];
    box.low[axis] = is_centered ? first - second / 2 : std::min(first, second);
    box.high[axis] = is_centered ? first + second / 2 : std::max(first, second);
    box.area *= box.high[axis] - box.low[axis];
  }
  return box;
}

float intersection_over_union(const Box& a, const Box& b) {
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float length = std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]);
    if (length <= 0) return 0;
    shared *= length;
  }
  return shared / (a.area + b.area - shared);
}

/// Inputs: boxes [batch, count, 4], scores [batch, classes, count], and optionally the most boxes to keep for
/// each class, the overlap threshold and the score threshold. Each output row is (batch, class, box).
class NonMaxSuppression final : public Op {
 public:
  explicit NonMaxSuppression(AttributeReader& attributes)
      : is_centered_(attributes.get<bool>("center_point_box", false)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kInt64);
    context.set_shape(0, {Dim::unknown(), 3});
    const Dims scores = context.shape_of_rank(1, 3);
    const Dims boxes{scores[0], scores[2], 4};
    require(may_equal(context.shape_of_rank(0, 3), boxes),
            "for these scores, the boxes must have the shape {}", boxes);
    for (const size_t input : {2, 3, 4}) {
      require(!context.has_input(input) || may_equal(product(context.shape(input)), 1),
              "input {} must have one element", input);
    }
  }

  void compute(KernelContext& context) const override {
    Limits limits;
    if (context.has_input(2)) limits.count = to_int(context.input(2));
    if (context.has_input(3)) limits.overlap = *context.input(3).data<float>();
    if (context.has_input(4)) limits.score = *context.input(4).data<float>();
    require(limits.overlap >= 0 && limits.overlap <= 1, "iou_threshold is {}, but must lie between 0 and 1",
            limits.overlap);

    const Tensor& scores = context.input(1);
    const int64_t classes = scores.dim(1);
    const int64_t count = scores.dim(2);
    std::vector<Ints> kept(count == 0 ? 0 : scores.size() / count);
    context.pool().for_ranges(std::ssize(kept), 4 * count, [&](int64_t begin, int64_t end) {
      WorkMeter meter;
      for (int64_t list = begin; list < end; ++list) {
        kept[list] = select(context.input(0).data<float>() + list / classes * count * 4,
                            scores.values<float>().subspan(list * count, count), limits, meter);
      }
    });
    Ints rows;
    for (int64_t list = 0; list < std::ssize(kept); ++list) {
      for (const int64_t box : kept[list]) rows.insert(rows.end(), {list / classes, list % classes, box});
    }
    context.set_output(0, Tensor::of({std::ssize(rows) / 3, 3}, rows));
  }

 private:
  struct Limits {
    int64_t count = 0;
    float overlap = 0;
    std::optional<float> score;
  };

  Ints select(const float* boxes, std::span<const float> scores, const Limits& limits,
              WorkMeter& meter) const {
    // The index is negated so that the earliest of equal scores is the greatest. NaN ranks last.
    std::vector<std::pair<float, int64_t>> candidates;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (limits.score && !(scores[i] > *limits.score)) continue;
      candidates.emplace_back(std::isnan(scores[i]) ? -std::numeric_limits<float>::infinity() : scores[i],
                              -i);
    }
    std::ranges::make_heap(candidates);
    Ints indices;
    std::vector<Box> kept;
    for (; !candidates.empty() && std::ssize(kept) < limits.count; candidates.pop_back()) {
      meter.count(1 + std::ssize(kept));
      std::ranges::pop_heap(candidates);
      const int64_t index = -candidates.back().second;
      const Box box = make_box(boxes + 4 * index, is_centered_);
      const auto overlaps = [&](const Box& other) {
        return intersection_over_union(box, other) > limits.overlap;
      };
      if (std::ranges::any_of(kept, overlaps)) continue;
      kept.push_back(box);
      indices.push_back(index);
    }
    return indices;
  }

  bool is_centered_;
};

const OpRegistration kRegistration{{"NonMaxSuppression",
                                    make_op<NonMaxSuppression>,
                                    {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAll}}};

}  // namespace
}  // namespace sardonyx
