#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/interruption.h"
#include "ops/core/registry.h"
#include "ops/index/order.h"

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

/// Boxes with an array for each of their numbers, so that a new one is compared with several at once.
class BoxSet {
 public:
  void clear() {
    blocks_.clear();
    count_ = 0;
  }

  void add(const Box& box) {
    const int64_t lane = count_++ % kLanes;
    // The lanes that are not used yet hold empty boxes, which overlap nothing.
    if (lane == 0) blocks_.emplace_back();
    Block& block = blocks_.back();
    for (int axis = 0; axis < 2; ++axis) {
      block.low[axis][lane] = box.low[axis];
      block.high[axis][lane] = box.high[axis];
    }
    block.area[lane] = box.area;
  }

  /// Whether the intersection over union with any of them exceeds `limit`.
  bool overlaps(const Box box, float limit) const {
    for (const Block& block : blocks_) {
      int32_t found = 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto shared_length = [&](int axis) {
          const float high = block.high[axis][lane];
          const float low = block.low[axis][lane];
          return (high < box.high[axis] ? high : box.high[axis]) -
                 (low > box.low[axis] ? low : box.low[axis]);
        };
        const float height = shared_length(0);
        const float width = shared_length(1);
        const float shared = height * width;
        const float ratio = shared / (box.area + block.area[lane] - shared);
        found |= -int32_t{height > 0} & -int32_t{width > 0} & -int32_t{ratio > limit};
      }
      if (found != 0) return true;
    }
    return false;
  }

 private:
  static constexpr int kLanes = 16;
  struct Block {
    float low[2][kLanes];
    float high[2][kLanes];
    float area[kLanes];
  };

  std::vector<Block> blocks_;
  int64_t count_ = 0;
};

/// Replaces `candidates` with the scores above `threshold`, keyed so that the best sort first and NaN last.
void list_candidates(std::span<const float> scores, std::optional<float> threshold,
                     std::vector<Keyed>& candidates) {
  candidates.clear();
  for (int64_t first = 0; first < std::ssize(scores); first += kSkippedBlock) {
    const int64_t end = std::min(first + kSkippedBlock, std::ssize(scores));
    if (threshold && end - first == kSkippedBlock &&
        holds_for_block(&scores[first], [bar = *threshold](float score) { return score <= bar; }))
      continue;
    for (int64_t i = first; i < end; ++i) {
      if (threshold && !(scores[i] > *threshold)) continue;
      const float score = std::isnan(scores[i]) ? -std::numeric_limits<float>::infinity() : scores[i];
      candidates.push_back({.key = ~order_key(score), .position = i});
    }
  }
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
      Workspace workspace;
      for (int64_t list = begin; list < end; ++list) {
        kept[list] = select(context.input(0).data<float>() + list / classes * count * 4,
                            scores.values<float>().subspan(list * count, count), limits, workspace);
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

  /// What one thread reuses from class to class.
  struct Workspace {
    std::vector<Keyed> candidates;
    KeySorter sorter;
    BoxSet kept;
    WorkMeter meter;
  };

  Ints select(const float* boxes, std::span<const float> scores, const Limits& limits,
              Workspace& workspace) const {
    list_candidates(scores, limits.score, workspace.candidates);
    workspace.sorter.sort(workspace.candidates);
    workspace.kept.clear();
    Ints indices;
    for (const Keyed& candidate : workspace.candidates) {
      if (std::ssize(indices) >= limits.count) break;
      workspace.meter.count(1 + std::ssize(indices) / 4);
      const Box box = make_box(boxes + 4 * candidate.position, is_centered_);
      if (workspace.kept.overlaps(box, limits.overlap)) continue;
      workspace.kept.add(box);
      indices.push_back(candidate.position);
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
