#include "cpu/conv/banded.h"

#include "cpu/conv/chunked.h"
#include "cpu/product/sparse_product.h"
#include "ops/fused/channels_last.h"
#include "ops/shape/transpose.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/fuse/term_function.h"

namespace sardonyx::cpu {
namespace {

// Each image is a product of its own, which needs this many rows to be fast.
constexpr int64_t kLeastPixels = 36;
// Skipping zeros saves less time than the result's trip to memory costs, if a product is no deeper than this
// and its result fills this many second-level caches.
constexpr int64_t kMostDepthBoundByMemory = 128;
constexpr double kLeastCachesBoundByMemory = 20;
// Threads can divide only the lines of a convolution that is continued.
constexpr int64_t kLeastContinuedLines = 64;

/// The typical size of one sample, in second-level caches.
double caches_filled_by(const Wire& images) {
  return static_cast<double>(product(std::span(shape_of(&images)).subspan(1)).hint()) * sizeof(float) /
         static_cast<double>(l2_cache_bytes());
}

bool leaves_the_cache(const Wire& images) {
  constexpr double kCaches = 2;
  return caches_filled_by(images) > kCaches;
}

bool is_transpose(const Node& node, const Ints& perm) {
  const auto* transpose = node.as<Transpose>();
  return transpose && transpose->perm(perm.size()) == perm;
}

/// Whether a value is the result of a Relu, or of a Clip from zero.
bool is_rectified(const Wire& value) {
  const Node* producer = value.producer();
  if (!producer || producer->output() != &value) return false;
  const std::optional<ElementFunction> last = function_of(Fused::of(*producer).terms.back(), *producer);
  return last && (last->opcode == Opcode::kRelu || (last->opcode == Opcode::kClamp && last->alpha == 0));
}

Wires join(const Kernels& kernels, const Node& node, Builder& builder) {
  const Conv* depthwise = convolution_of(&node);
  if (!depthwise || node.input(1)->constant()->dim(0) != depthwise->groups ||
      node.input(1)->constant()->dim(1) != 1 ||
      !suits_chunks(depthwise->window, node.input(1)->constant()->shape()))
    return {};
  const Wire& between = *node.input(0);
  const Conv* pointwise = between.has_one_use() ? convolution_of(between.producer()) : nullptr;
  if (!pointwise || !is_pointwise(*between.producer(), *pointwise)) return {};
  const Dims& shape = shape_of(&between);
  if (shape[1].hint() == 1 || (shape[1] * shape[2]).hint() < kLeastPixels) return {};
  // Alone, the product is faster still if it can skip zeros or round its operands. A chunk is too narrow to
  // skip.
  const Shape& filters = between.producer()->input(1)->constant()->shape();
  const Wire& input = *between.producer()->input(0);
  const bool is_bound_by_memory =
      filters[1] <= kMostDepthBoundByMemory && caches_filled_by(between) > kLeastCachesBoundByMemory;
  if (!is_bound_by_memory && is_rectified(input) && suits_sparse_product(kernels, filters[1], filters[0]))
    return {};
  if (bfloat16_for(kernels, filters[1]) && caches_filled_by(between) <= 1) return {};
  const bool reads_planes = input.has_one_use() && input.producer() &&
                            is_transpose(*input.producer(), to_channels_last(4)) && leaves_the_cache(input);
  return Joined::add(builder, "BandedConv", std::make_shared<Banded>(node, reads_planes), node);
}

bool is_worth_continuing_with(const Kernels& kernels, const Node& node) {
  if (is_transpose(node, to_channels_first(4))) return true;
  const Conv* conv = convolution_of(&node);
  if (!conv || !is_pointwise(node, *conv)) return false;
  // Each strip reads all the weights, and fewer filters would leave most lanes idle.
  const Tensor& filters = *node.input(1)->constant();
  return filters.size() * int64_t{sizeof(float)} <= l2_cache_bytes() / 4 &&
         filters.dim(0) * 4 >= kernels.lanes && !bfloat16_for(kernels, filters.dim(1));
}

Wires continue_banded(const Kernels& kernels, const Node& node, Builder& builder) {
  const Wire& between = *node.input(0);
  if (!between.has_one_use() || !between.producer() || !between.producer()->as<Banded>() ||
      !leaves_the_cache(between) || shape_of(&between)[1].hint() < kLeastContinuedLines ||
      !is_worth_continuing_with(kernels, node))
    return {};
  return Joined::add(builder, "BandedConv", std::make_shared<ContinuedBanded>(node), node);
}

}  // namespace

void join_pointwise_to_depthwise(Graph& graph, const Kernels& kernels) {
  const auto rule = [&](const Node& node, Builder& builder) { return join(kernels, node, builder); };
  apply_rules(graph, Stage::kLower, {{"join", {"ConvChannelsLast", "FusedConvChannelsLast"}, rule}});
  // Afterwards, since a pointwise convolution gains more by a depthwise one that follows it.
  const auto next_rule = [&](const Node& node, Builder& builder) {
    return continue_banded(kernels, node, builder);
  };
  apply_rules(graph, Stage::kLower,
              {{"continue", {"ConvChannelsLast", "FusedConvChannelsLast", "Transpose"}, next_rule}});
}

}  // namespace sardonyx::cpu
