#include "gpu/gpu_lowering.h"

#include <algorithm>
#include <list>

#include "ops/fused/channels_last.h"
#include "ops/fused/fused.h"

namespace sardonyx::gpu {
namespace {

std::list<Family>& registered_families() {
  static std::list<Family> families;
  return families;
}

}  // namespace

const Op* main_op_of(const Node& node) {
  const Op* op = node.as<Fused>() ? node.as<Fused>()->terms.front().op.get() : node.op.get();
  const Op* inner = channels_last<Op>(op);
  return inner ? inner : op;
}

std::optional<Type> type_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return Type::kFloat32;
    case DType::kFloat16: return Type::kFloat16;
    case DType::kBFloat16: return Type::kBFloat16;
    case DType::kInt64: return Type::kInt64;
    case DType::kInt32: return Type::kInt32;
    case DType::kBool: return Type::kBool;
    default: return std::nullopt;
  }
}

FamilyRegistration::FamilyRegistration(std::initializer_list<Family> families) {
  registered_families().insert(registered_families().end(), families);
}

const Family* family_of(const Node& node) {
  // All are asked, since the order of registration is the linker's and must decide nothing.
  const Family* chosen = nullptr;
  for (const Family& family : registered_families()) {
    if (!family.takes(node)) continue;
    require(!chosen, "two families of GPU kernels take {}", node);
    chosen = &family;
  }
  return chosen;
}

std::string needs_one_float_result(const Node& node) {
  if (!is_float(node.input(0)->fact.dtype)) return "the GPU has this operator only for floats";
  const auto is_unread = [](const Wire* wire) { return !wire || wire->is_unused(); };
  const bool has_one = node.as<Fused>() || (node.output() && std::all_of(node.outputs().begin() + 1,
                                                                         node.outputs().end(), is_unread));
  return has_one ? "" : "the GPU computes only its first output";
}

Step in_sequence(std::string description, std::vector<Step> steps) {
  size_t scratch_bytes = 0;
  for (const Step& step : steps) scratch_bytes = std::max(scratch_bytes, step.scratch_bytes);
  return {.description = std::move(description),
          .scratch_bytes = scratch_bytes,
          .enqueue = [steps = std::move(steps)](const DeviceCall& call) {
            for (const Step& step : steps) step.enqueue(call);
          }};
}

LaunchShape in_blocks(int64_t blocks, int threads, int shared_bytes) {
  require(blocks <= INT32_MAX, "it needs {} blocks of threads, which is more than a GPU starts at once",
          blocks);
  return {blocks, threads, shared_bytes};
}

LaunchShape thread_for_each(int64_t count) {
  return in_blocks(ceil_div(count, kBlockThreads), kBlockThreads, 0);
}

Axes to_axes(std::span<const int64_t> lengths) {
  require(lengths.size() <= kMostAxes, "the GPU takes at most {} axes", kMostAxes);
  Axes axes{static_cast<int>(lengths.size())};
  std::ranges::copy(lengths, axes.lengths);
  return axes;
}

Strides to_strides(std::span<const int64_t> strides) {
  Strides result{};
  std::ranges::copy(strides.first(std::min<size_t>(strides.size(), kMostAxes)), result.along);
  return result;
}

}  // namespace sardonyx::gpu
