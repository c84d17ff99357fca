#include "ops/attention/cached_attention.h"

#include "base/convert.h"
#include "base/copy.h"
#include "ops/shape/concat.h"

namespace sardonyx {
namespace {

using Side = CachedAttention::Side;

constexpr std::array kSides = {CachedAttention::kKeys, CachedAttention::kValues};

const Fact* optional_fact(const ShapeContext& context, size_t input) {
  return context.has_input(input) ? &context.input(input) : nullptr;
}

Fact infer_cache(const ShapeContext& context, const Side& side) {
  const Fact* fresh = &context.input(side.fresh);
  const Fact* past = optional_fact(context, side.past);
  if (const Fact* starts = optional_fact(context, CachedAttention::kStarts)) {
    const std::array inputs = {fresh, past, starts, optional_fact(context, CachedAttention::kLength)};
    return std::move(infer_outputs(WriteCache(), inputs, 1).front());
  }
  return past ? std::move(infer_outputs(Concat(2), std::array{past, fresh}, 1).front())
              : fresh->without_values();
}

/// The inputs of the FusedAttention within.
struct InnerFacts {
  InnerFacts(const ShapeContext& context, Fact key_cache, Fact value_cache)
      : keys(std::move(key_cache)), values(std::move(value_cache)) {
    keys.dtype = values.dtype = DType::kFloat32;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = optional_fact(context, i);
    inputs[FusedAttention::kKey] = &keys;
    inputs[FusedAttention::kValue] = &values;
  }
  InnerFacts(const InnerFacts&) = delete;
  InnerFacts& operator=(const InnerFacts&) = delete;

  Fact keys;
  Fact values;
  std::array<const Fact*, FusedAttention::kInputCount> inputs;
};

Tensor decoded(const Tensor& cache, const Tensor* scales) {
  if (!scales) return converted(cache, DType::kFloat32);
  Tensor values(DType::kFloat32, cache.shape());
  convert_into(cache, values);
  const Tensor factors = broadcast_to(*scales, cache.shape());
  std::ranges::transform(values.values<float>(), factors.values<float>(), values.data<float>(),
                         std::multiplies());
  return values;
}

}  // namespace

FusedAttention::Geometry CachedAttention::geometry(std::span<const Fact* const> inputs,
                                                   std::span<const Fact> outputs) const {
  const ShapeContext context(inputs, {});
  const auto cache = [&](const Side& side) {
    return side.present < outputs.size() ? outputs[side.present] : infer_cache(context, side);
  };
  return attention.geometry(InnerFacts(context, cache(kKeys), cache(kValues)).inputs);
}

CacheUpdate CachedAttention::update(const KernelContext& context, const Side& side) {
  return {context.input(side.fresh), context.optional_input(side.past), context.optional_input(kStarts),
          context.optional_input(kLength)};
}

std::vector<StateLink> CachedAttention::state_links() const {
  if (!has_starts_) return {};
  return {{kKeys.past, kKeys.present}, {kValues.past, kValues.present}};
}

int64_t CachedAttention::multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const {
  const ShapeContext context(inputs, {});
  return attention.multiply_adds(
      InnerFacts(context, infer_cache(context, kKeys), infer_cache(context, kValues)).inputs, output_size);
}

void CachedAttention::infer(ShapeContext& context) const {
  std::array caches = {infer_cache(context, kKeys), infer_cache(context, kValues)};
  for (size_t i = 0; i < kSides.size(); ++i) {
    context.set_output(kSides[i].present, caches[i]);
    if (!context.has_input(kSides[i].scales) || !caches[i].shape) continue;
    const Dims& scales = context.shape(kSides[i].scales);
    const Dims& cache = *caches[i].shape;
    require(product(scales) == 1 || may_equal(scales, Dims{cache[1], 1, cache[3]}),
            "scales of shape {} do not suit a cache of shape {}", scales, cache);
  }
  const InnerFacts inner(context, std::move(caches[0]), std::move(caches[1]));
  context.set_output(0, std::move(infer_outputs(attention, inner.inputs, 1).front()));
}

void CachedAttention::compute(KernelContext& context) const {
  std::array<Fact, kInputCount> facts;
  std::array<const Fact*, kInputCount> known{};
  std::array<const Value*, FusedAttention::kInputCount> inputs{};
  for (size_t i = 0; i < kInputCount; ++i) {
    if (!context.has_input(i)) continue;
    known[i] = &(facts[i] = Fact::of(context.input(i)));
    if (i < inputs.size()) inputs[i] = &context.input_value(i);
  }
  std::array<Value, 2> operands;
  for (size_t i = 0; i < kSides.size(); ++i) {
    const Side& side = kSides[i];
    const Fact fact = infer_cache({known, {}}, side);
    Tensor cache = context.has_output(side.present) ? context.output(side.present)
                                                    : Tensor(fact.dtype, to_shape(*fact.shape));
    update(context, side).check(cache.dim(2));
    update(context, side).write(cache, context.pool());
    inputs[side.fresh] = &(operands[i] = decoded(cache, context.optional_input(side.scales)));
  }
  context.set_output(0, evaluate(attention, inputs, 1, context.pool()).front());
}

}  // namespace sardonyx
