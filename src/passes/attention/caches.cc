#include "passes/attention/caches.h"

#include <algorithm>

#include "graph/assumptions.h"
#include "ops/attention/cached_attention.h"
#include "ops/fused/lengths.h"
#include "ops/shape/concat.h"
#include "passes/core/decline.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

bool is_cache(const Wire* wire) {
  constexpr std::array kTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kInt8};
  return wire->fact.shape && wire->fact.shape->size() == 4 && std::ranges::count(kTypes, wire->fact.dtype);
}

bool is_read_whole(const FusedAttention::Layout& layout) {
  return layout.axes == FusedAttention::Layout().axes && !layout.head_count;
}

/// Whether a factor is one number, or one for each feature of each of the codes' heads.
bool suits_codes(const Wire& factor, const Wire& codes) {
  if (!factor.fact.is_sized()) return false;
  const Dims& shape = *factor.fact.shape;
  const Dims& cache = *codes.fact.shape;
  return shape.size() < 4 && (product(shape) == 1 || shape == Dims{cache[1], 1, cache[3]});
}

constexpr size_t kPositionAxis = 2;

bool extends_input(const Node* node) {
  const auto* concat = node ? node->as<Concat>() : nullptr;
  return concat && node->inputs().size() == 2 && normalize_axis(concat->axis, 4) == kPositionAxis &&
         node->input(0)->is_graph_input();
}

/// Where an export repeats a cache's heads, reading them in place leaves views that end in the cache's own
/// shape. Returns what such views read, or else the operand.
Wire* before_idle_views(Wire* operand) {
  Wire* source = operand;
  while (source->producer() && (source->producer()->op->is_view() || source->producer()->is("Expand")))
    source = source->producer()->input(0);
  if (source == operand || !is_cache(source) || !is_cache(operand)) return operand;
  const Node* cast = produced_by(source, "Cast");
  if (!extends_input((cast ? cast->input(0) : source)->producer())) return operand;
  // The lengths may have been measured on another layer's cache.
  const auto are_equal = [](std::span<const Ints> lists) { return lists[0] == lists[1]; };
  const Dims& from = shape_of(source);
  const Dims& to = shape_of(operand);
  return from == to || (may_equal(from, to) && assume({{from, to}, are_equal})) ? source : operand;
}

/// Whether the use is a measurement of a Concat that its parts would serve for too. Exports cut their masks
/// to the cache's length.
bool can_measure_parts(const Use& use, const Node& concat) {
  const auto* lengths = use.node->as<Lengths>();
  if (!lengths || use.node->output()->fact.dtype != DType::kInt64 || !is_cache(concat.input(0)) ||
      !is_cache(concat.input(1)))
    return false;
  return std::ranges::all_of(lengths->elements(), [&](const Lengths::Element& element) {
    return element.input != use.input || element.value == kPositionAxis ||
           shape_of(concat.input(1))[element.value] == shape_of(concat.output())[element.value];
  });
}

/// Makes such a use measure the fresh part, and adds the past's length to that.
void measure_parts(Graph& graph, const Use& use, const Node& concat, NodeSet& earlier) {
  Node& node = *use.node;
  std::vector<Lengths::Element> added;
  for (const Lengths::Element& element : node.as<Lengths>()->elements()) {
    const bool is_sum = element.input == use.input && element.value == kPositionAxis;
    added.push_back(is_sum ? Lengths::Element{0, kPositionAxis} : Lengths::Element{std::nullopt, 0});
  }
  Wires inputs = node.inputs();
  inputs[use.input] = concat.input(1);
  Builder builder(graph, &node);
  const auto of_past = std::make_shared<Lengths>(DType::kInt64, to_shape(shape_of(node.output())), added);
  Wire* sum = builder.add("Add", {builder.add_copy(node, inputs).front(),
                                  builder.add_op("Lengths", of_past, {concat.input(0)}).front()});
  sum->fact = node.output()->fact;
  move_names(*node.output(), *sum);
  graph.replace_uses(node.output(), sum);
  earlier.erase(&node);
  graph.erase(node);
  earlier.insert(builder.added().begin(), builder.added().end());
}

/// How an attention's keys, or its values, come from a cache.
struct CacheSource {
  explicit CacheSource(Wire* operand) : cache(operand) {
    Node* product = operand->has_one_use() && produced_by(operand, "Mul") ? operand->producer() : nullptr;
    Wire* wide = product ? product->input(0) : operand;
    Node* cast = wide->has_one_use() && produced_by(wide, "Cast") ? wide->producer() : nullptr;
    if (!cast || !is_cache(cast->input(0))) return;
    Wire* stored = cast->input(0);
    if (product && (stored->fact.dtype != DType::kInt8 || !suits_codes(*product->input(1), *stored))) return;
    cache = stored;
    decoders = {cast};
    if (!product) return;
    scales = product->input(1);
    decoders.push_back(product);
  }

  /// The node that appends to the cache, if the attention can do that in its place. `earlier` has the nodes
  /// before the attention.
  Node* writer(const NodeSet& earlier) const {
    Node* node = cache->producer();
    if (!node) return nullptr;
    const bool is_concat = extends_input(node);
    const bool appends = is_concat || (node->as<WriteCache>() && !node->input(WriteCache::kDrops));
    const auto can_wait = [&](const Use& use) {
      return !earlier.contains(use.node) || std::ranges::count(decoders, use.node) != 0 ||
             (is_concat && can_measure_parts(use, *node));
    };
    return appends && std::ranges::all_of(cache->uses(), can_wait) ? node : nullptr;
  }

  Wire* cache;
  Wire* scales = nullptr;
  std::vector<Node*> decoders;
};

bool write_alike(const Node& keys, const Node& values) {
  return &keys != &values && keys.op_type == values.op_type &&
         keys.input(WriteCache::kStarts) == values.input(WriteCache::kStarts) &&
         keys.input(WriteCache::kLength) == values.input(WriteCache::kLength);
}

/// Returns the node that stands in the attention's place, which may be itself.
Node* fuse_caches(Graph& graph, Node& attention, NodeSet& earlier) {
  const FusedAttention::Settings& settings = attention.as<FusedAttention>()->settings;
  Wire* key = attention.input(FusedAttention::kKey);
  Wire* value = attention.input(FusedAttention::kValue);
  if (attention.output()->fact.dtype != DType::kFloat32 || !is_cache(key) || !is_cache(value) ||
      !is_read_whole(settings.key) || !is_read_whole(settings.value))
    return &attention;
  const std::array sources = {CacheSource(key), CacheSource(value)};
  const std::array writers = {sources[0].writer(earlier), sources[1].writer(earlier)};
  const bool writes = writers[0] && writers[1] && write_alike(*writers[0], *writers[1]);

  Wires inputs = attention.inputs();
  inputs.resize(CachedAttention::kInputCount);
  std::vector<Node*> members;
  for (const size_t i : {0, 1}) {
    const CachedAttention::Side& side = i == 0 ? CachedAttention::kKeys : CachedAttention::kValues;
    inputs[side.fresh] = sources[i].cache;
    inputs[side.scales] = sources[i].scales;
    std::ranges::copy(sources[i].decoders, std::back_inserter(members));
    if (!writes) continue;
    const Node& writer = *members.emplace_back(writers[i]);
    const bool is_concat = writer.as<Concat>() != nullptr;
    const auto is_early_measurement = [&](const Use& use) {
      return earlier.contains(use.node) && use.node->as<Lengths>();
    };
    const std::vector<Use>& uses = sources[i].cache->uses();
    for (auto use = uses.begin(); (use = std::ranges::find_if(uses, is_early_measurement)) != uses.end();)
      measure_parts(graph, Use(*use), writer, earlier);
    inputs[side.fresh] = writer.input(is_concat ? 1 : size_t{WriteCache::kFresh});
    inputs[side.past] = writer.input(is_concat ? 0 : size_t{WriteCache::kPast});
    inputs[CachedAttention::kStarts] = writer.input(WriteCache::kStarts);
    inputs[CachedAttention::kLength] = writer.input(WriteCache::kLength);
  }
  if (members.empty()) return &attention;

  Wires outputs = {attention.output()};
  if (writes && !(sources[0].cache->has_one_use() && sources[1].cache->has_one_use()))
    outputs.insert(outputs.end(), {sources[0].cache, sources[1].cache});
  NodeInfo info{.op_type = "CachedAttention", .domain = std::string(kInternalDomain)};
  info.op = std::make_shared<CachedAttention>(settings, inputs[CachedAttention::kStarts] != nullptr);
  members.push_back(&attention);
  for (const Node* member : members) {
    for (const std::string& origin : origins_of(*member)) {
      if (std::ranges::count(info.origins, origin) == 0) info.origins.push_back(origin);
    }
  }
  // A wire has one producer at a time, so an empty node keeps the place meanwhile.
  Node* place = graph.add_node({}, {}, {}, &attention);
  for (Node* member : members) graph.erase(*member);
  Node* fused = graph.add_node(std::move(info), inputs, outputs, place);
  graph.erase(*place);
  return fused;
}

}  // namespace

void fuse_caches_into_attention(Graph& graph) {
  const auto is_attention = [](const Node& node) { return node.as<FusedAttention>() && node.output(); };
  if (std::ranges::none_of(graph.nodes(), is_attention)) return;
  for (Node& node : graph.nodes()) {
    if (!is_attention(node)) continue;
    // With a single head, a view can swap the heads and the positions.
    const FusedAttention::Settings& settings = node.as<FusedAttention>()->settings;
    for (const size_t input : {FusedAttention::kKey, FusedAttention::kValue}) {
      if (is_read_whole(input == FusedAttention::kKey ? settings.key : settings.value))
        graph.set_input(node, input, before_idle_views(node.input(input)));
    }
  }
  graph.remove_unused();
  NodeSet earlier;
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& node = *next++;
    earlier.insert(is_attention(node) ? fuse_caches(graph, node, earlier) : &node);
  }
  graph.remove_unused();
}

}  // namespace sardonyx
