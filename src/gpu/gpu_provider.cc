#include "gpu/gpu_provider.h"

#include <algorithm>

#include "gpu/attention.h"
#include "gpu/chain.h"
#include "gpu/layout.h"
#include "passes/attention/narrow.h"
#include "passes/fuse/elementwise.h"
#include "passes/precision/lower.h"
#include "passes/simplify/shape_arithmetic.h"

namespace sardonyx::gpu {
namespace {

class FamilyKernel final : public Kernel {
 public:
  FamilyKernel(const Family& family, const Node& node, const Target& target)
      : family_(family), node_(node), target_(target) {
    if (family.pack && node.input(1)->constant()) packed_ = target.packed(*node.input(1), family.pack);
  }

  Step plan(const StepShapes& shapes) const override {
    return family_.plan({node_, shapes, target_, packed_.get()});
  }
  bool has_packed(size_t input) const override { return input == 1 && packed_; }

 private:
  const Family& family_;
  const Node& node_;
  const Target& target_;
  std::shared_ptr<void> packed_;
};

std::string obstacle_in(const Wire* wire) {
  if (!wire) return {};
  const Fact& fact = wire->fact;
  if (!fact.is_tensor() || fact.dtype == DType::kUndefined)
    return "the GPU takes only tensors of a known type";
  if (!type_of(fact.dtype)) return format_text("the GPU has no kernels for {}", fact.dtype);
  if (!fact.shape) return "the rank of one of its values is not known on loading";
  return fact.shape->size() <= kMostAxes ? "" : format_text("the GPU takes at most {} axes", kMostAxes);
}

class GpuAccelerator final : public Accelerator {
 public:
  GpuAccelerator(Backend& backend, const Options& options) : target_(backend, options) {}

  std::string obstacle(const Node& node) const override {
    const Family* family = family_of(node);
    if (!family && !node.op->is_view()) return "the GPU has no kernel for this operator";
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (std::string found = is_argument(node, i) ? "" : obstacle_in(node.input(i)); !found.empty())
        return found;
    }
    for (const Wire* wire : node.outputs()) {
      if (std::string found = obstacle_in(wire); !found.empty()) return found;
    }
    if (!family) return "";
    const std::string found = family->obstacle ? family->obstacle(node) : "";
    return found.empty() && family->lack ? family->lack(node, target_.features) : found;
  }

  bool is_argument(const Node& node, size_t input) const override {
    if (node.op->is_view()) return input > 0;
    const Family* family = family_of(node);
    return family && std::ranges::count(family->arguments, input) != 0;
  }

  void prepare(Graph& graph, OptimizationLevel level) const override {
    if (level >= OptimizationLevel::kExtended) {
      fuse_narrow_attention(graph, [&](DType dtype, int64_t features) {
        return has_attention_kernel(target_.features, dtype, features);
      });
    }
    if (target_.options.precision == DType::kFloat32) return;
    // What the CPU makes or reads decides too which values can be narrow, so a region alone would not do.
    const NodeSet arithmetic = find_shape_arithmetic(graph);
    lower_precision(graph, target_.options.precision,
                    [&](const Node& node) { return !arithmetic.contains(&node) && obstacle(node).empty(); });
  }

  void rewrite(Graph& graph, OptimizationLevel level) const override {
    choose_layouts(graph, target_.options.allows_tf32 && target_.features.has_tf32(),
                   level >= OptimizationLevel::kLayout);
    if (level < OptimizationLevel::kExtended) return;
    // Shape arithmetic may have to be computed on the host, so it keeps its own nodes.
    const NodeSet arithmetic = find_shape_arithmetic(graph);
    const auto is_work = [&](const Node& node) { return !arithmetic.contains(&node); };
    fuse_elementwise(graph, {[&](const Node& node) { return is_work(node) && may_join_chain(node); }, is_work,
                             Chain::kMostTerms});
  }

  std::unique_ptr<Kernel> compile(const Node& node, ThreadPool& /*pool*/) const override {
    if (const std::string found = obstacle(node); !found.empty())
      fail(ErrorCode::kProviderFailed, "Rewriting for the GPU made {}, but {}", node, found);
    const Family* family = family_of(node);
    return family ? std::make_unique<FamilyKernel>(*family, node, target_) : nullptr;
  }

  bool replays() const override { return target_.options.replays; }
  std::unique_ptr<Stream> make_stream() const override {
    const uintptr_t given = target_.options.user_stream;
    return given == 0 ? target_.backend.make_stream() : target_.backend.borrow_stream(given);
  }
  void wait_for_user_stream() const override {
    if (target_.options.user_stream != 0) make_stream()->synchronize();
  }
  const DeviceMemory& memory() const override { return target_.memory; }
  DeviceActivity& activity() const override { return target_.activity; }

 private:
  Target target_;
};

}  // namespace

std::shared_ptr<const Provider> make_gpu_provider(Backend& backend, const Options& options) {
  return offload_to(std::make_shared<GpuAccelerator>(backend, options));
}

}  // namespace sardonyx::gpu
