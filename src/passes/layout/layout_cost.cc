#include "passes/layout/layout_cost.h"

#include <algorithm>
#include <cmath>

#include "ops/fused/channels_last.h"
#include "ops/nn/conv.h"
#include "ops/nn/normalization.h"
#include "ops/nn/pool.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

// Times are in cycles of a core with two multipliers of this many lanes.
constexpr double kTypicalLanes = 8;
constexpr double kTransposedElement = 0.6;
constexpr double kMultiplyAdd = 0.55;
/// One with a load of its own, which is seldom aligned.
constexpr double kLoadedMultiplyAdd = 0.75;
constexpr double kWholeStore = 3;
constexpr double kPartialStore = 20;

double vectors_for(double count) { return std::ceil(count / kTypicalLanes); }
double store_cost(double row) { return row < kTypicalLanes ? kPartialStore : kWholeStore; }

/// The typical size of one sample.
struct ImageSize {
  explicit ImageSize(const Dims& shape) : channels(typical(shape[1])) {
    for (const Dim& length : spatial_axes(shape)) {
      pixels *= typical(length);
      if (typical(length) > 1) width = typical(length);
    }
  }
  static double typical(const Dim& length) { return std::max(static_cast<double>(length.hint()), 1.0); }

  double lines() const { return pixels / width; }
  double transposition() const { return channels == 1 ? 0 : channels * pixels * kTransposedElement; }

  double channels;
  double pixels = 1;
  double width = 1;
};

struct LayoutCosts {
  double planar;
  double channels_last;
};

/// Of a planar window, given the cost of all the taps of one vector of outputs.
double planar_window_cost(const ImageSize& in, const ImageSize& out, double taps) {
  constexpr double kPlane = 100;
  constexpr double kLine = 8;
  constexpr double kCopiedElement = 0.2;
  constexpr double kPickedElement = 0.5;
  constexpr double kVectorsTogether = 8;
  const double element = out.width > in.width / 2 ? kCopiedElement : kPickedElement;
  const double vectors = std::max(out.lines() * vectors_for(out.width), kVectorsTogether);
  return in.channels * (in.lines() * kLine + in.pixels * element) +
         out.channels * (kPlane + vectors * (taps + 2 * store_cost(out.width)));
}

std::optional<LayoutCosts> convolution_costs(const Conv& conv, const Dims& weights, const ImageSize& in,
                                             const ImageSize& out) {
  const ImageSize filter(weights);
  const auto groups = static_cast<double>(conv.groups);
  const double filters = out.channels / groups;
  const double depth = filter.channels * filter.pixels;
  // The planar kernel does not cut a large product into blocks that fit the cache.
  constexpr double kMostDepthOfManyFilters = 64;
  if (filters > kTypicalLanes && depth > kMostDepthOfManyFilters) return std::nullopt;
  const bool shares_vectors =
      filters == filter.channels && std::fmod(kTypicalLanes, filters) == 0 && (groups > 1 || filters == 1);
  double pixel = 0;
  if (shares_vectors) {
    const double tap = out.channels < kTypicalLanes ? 2 * kMultiplyAdd : kMultiplyAdd;
    pixel = vectors_for(out.channels) * (depth * tap + store_cost(out.channels));
  } else {
    constexpr double kSumOfLanes = 8;
    const double segment = groups == 1 ? filter.channels * filter.width : filter.channels;
    const double as_dots = depth / segment * vectors_for(segment) * kLoadedMultiplyAdd + kSumOfLanes;
    pixel = groups *
            std::min(vectors_for(filters) * (depth * kMultiplyAdd + store_cost(filters)), filters * as_dots);
  }
  // Several filters share most of their loads.
  const double planar_tap = filters > 2 ? (kMultiplyAdd + kLoadedMultiplyAdd) / 2 : kLoadedMultiplyAdd;
  return LayoutCosts{.planar = planar_window_cost(in, out, depth * planar_tap),
                     .channels_last = out.pixels * pixel};
}

std::optional<LayoutCosts> transposed_costs(const ConvTranspose& conv, const Dims& weights,
                                            const ImageSize& in, const ImageSize& out) {
  constexpr size_t kMostPlanarRank = 4;
  if (weights.size() > kMostPlanarRank) return std::nullopt;
  // One that loads and stores its sum.
  constexpr double kAddition = 2;
  constexpr double kLine = 6;
  constexpr double kInterleavedElement = 0.35;
  const auto groups = static_cast<double>(conv.groups);
  const double taps = ImageSize(weights).pixels;
  const double channels = in.channels / groups;
  const double filters = out.channels / groups;
  const double line = std::min(in.width, vectors_for(in.width) * kAddition) + kLine;
  const double additions = out.channels * taps * in.lines() * line;
  // The planar product packs both of its operands in each run.
  const double planar_product = (in.pixels + filters * taps) * in.channels * kTransposedElement +
                                out.channels * taps * vectors_for(in.pixels) * channels * kMultiplyAdd;
  // Windows that tile the output are only interleaved.
  const bool tiles = groups == 1 && channels > 1 && out.pixels == in.pixels * taps;
  const double placing = tiles ? out.channels * (out.lines() * kLine + out.pixels * kInterleavedElement)
                               : additions + out.transposition();
  const double planar = placing + (channels == 1 ? 0 : planar_product);

  const bool is_depthwise = channels == 1 && filters == 1;
  // Within one group, the taps of a stride are added together.
  const double joined = groups == 1 ? std::clamp(out.width / in.width, 1.0, taps) : 1;
  const double row = is_depthwise ? groups * joined : filters * joined;
  const double rows = taps / joined * (is_depthwise ? 1 : groups);
  const double product = is_depthwise ? rows * vectors_for(row) * kAddition
                                      : in.channels * vectors_for(filters * taps) * kMultiplyAdd;
  return LayoutCosts{.planar = planar,
                     .channels_last = in.pixels * (product + rows * vectors_for(row) * store_cost(row))};
}

LayoutCosts pooling_costs(const Pool& pool, const ImageSize& in, const ImageSize& out) {
  double taps = 1;
  for (const int64_t length : pool.window.kernel_shape) taps *= static_cast<double>(length);
  const auto across = static_cast<double>(pool.window.kernel_shape.back());
  const double in_two_passes = (taps / across + kWholeStore) * in.width / out.width + across;
  // Wide windows that tile the image are reduced where they lie.
  constexpr double kLeastTileWidth = 4;
  constexpr double kReducedElement = 0.25;
  constexpr double kReducedRow = 8;
  const bool tiles = across >= kLeastTileWidth && in.pixels == out.pixels * taps;
  return {.planar = tiles ? in.channels * (in.pixels * kReducedElement + out.pixels * kReducedRow)
                          : planar_window_cost(in, out, std::min(taps, in_two_passes)),
          .channels_last = out.pixels * vectors_for(out.channels) * (taps + store_cost(out.channels))};
}

/// Of the node's kernel alone. Nothing for a node that has no choice of kernels.
std::optional<LayoutCosts> kernel_costs(const Node& node) {
  const auto* conv = node.as<Conv>();
  const auto* pool = node.as<Pool>();
  const auto* transposed = node.as<ConvTranspose>();
  if (!conv && !transposed && !pool && !node.as<Lrn>()) return std::nullopt;
  const auto is_image = [](const Wire* wire) {
    return wire && wire->fact.shape && wire->fact.shape->size() > 2;
  };
  if (!is_image(node.input(0)) || !is_image(node.output()) ||
      ((conv || transposed) && !is_image(node.input(1))))
    return std::nullopt;
  const ImageSize in(shape_of(node.input(0)));
  const ImageSize out(shape_of(node.output()));
  if (conv) return convolution_costs(*conv, shape_of(node.input(1)), in, out);
  if (transposed) return transposed_costs(*transposed, shape_of(node.input(1)), in, out);
  if (pool) return pooling_costs(*pool, in, out);
  constexpr double kNormalizedVector = 20;
  return LayoutCosts{.planar = in.channels * (vectors_for(in.pixels) + 1) * kNormalizedVector,
                     .channels_last = in.pixels * (vectors_for(in.channels) + 1) * kNormalizedVector};
}

}  // namespace

bool arrives_channels_last(const Wire& wire) {
  const Node* source = produced_by(&wire, "Transpose");
  return source && source->as<Transpose>()->perm(rank_of(&wire)) == to_channels_first(rank_of(&wire));
}

bool is_wanted_channels_last(const Wire& wire) {
  constexpr size_t kMostVisited = 32;
  std::vector<const Wire*> reached{&wire};
  for (size_t next = 0; next < reached.size(); ++next) {
    // Most long stretches of a network do end at a convolution.
    if (reached.size() + reached[next]->uses().size() > kMostVisited) return true;
    for (const Use& use : reached[next]->uses()) {
      const Node& reader = *use.node;
      if (reader.is("Shape")) continue;
      if (const std::optional<LayoutCosts> costs = kernel_costs(reader)) {
        if (costs->channels_last < costs->planar) return true;
      } else if (reader.as<Conv>() || reader.as<ConvTranspose>() || reader.is("IntegerConv") ||
                 reader.is("Transpose") || reader.as<ChannelsLast>()) {
        return true;
      }
      for (const Wire* output : reader.outputs()) {
        if (output && std::ranges::count(reached, output) == 0) reached.push_back(output);
      }
    }
  }
  return false;
}

bool is_faster_planar(const Node& node) {
  std::optional<LayoutCosts> costs = kernel_costs(node);
  if (!costs) return false;
  (arrives_channels_last(*node.input(0)) ? costs->planar : costs->channels_last) +=
      ImageSize(shape_of(node.input(0))).transposition();
  (is_wanted_channels_last(*node.output()) ? costs->planar : costs->channels_last) +=
      ImageSize(shape_of(node.output())).transposition();
  return costs->planar < costs->channels_last;
}

}  // namespace sardonyx
