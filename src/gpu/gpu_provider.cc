#include "gpu/gpu_provider.h"

#include <algorithm>

#include "gpu/chain.h"
#include "passes/fuse/elementwise.h"
#include "passes/layout/channels_last.h"
#include "passes/precision/lower.h"
#include "passes/simplify/shape_arithmetic.h"

namespace sardonyx::gpu {
namespace {

class FamilyKernel final : public Kernel {
 public:
  FamilyKernel(const Family& family, const Node& node, const Target& target)
      : family_(family), node_(node), target_(target) {
    if (family.pack && node.input(1)->constant())
      packed_ = target.memory.upload(family.pack(*node.input(1)->constant()));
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
    return family && family->obstacle ? family->obstacle(node) : "";
  }

  bool is_argument(const Node& node, size_t input) const override {
    if (node.op->is_view()) return input > 0;
    const Family* family = family_of(node);
    return family && std::ranges::count(family->arguments, input) != 0;
  }

  // What the CPU makes or reads decides too which values can be narrow, so a region alone would not do.
  void prepare(Graph& graph) const override {
    if (target_.options.precision == DType::kFloat32) return;
    const NodeSet arithmetic = find_shape_arithmetic(graph);
    lower_precision(graph, target_.options.precision,
                    [&](const Node& node) { return !arithmetic.contains(&node) && obstacle(node).empty(); });
  }

  void rewrite(Graph& graph, OptimizationLevel level) const override {
    use_channels_last_for_windows(graph, level >= OptimizationLevel::kLayout);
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
  const DeviceMemory& memory() const override { return target_.memory; }

 private:
  Target target_;
};

}  // namespace

std::shared_ptr<const Provider> make_gpu_provider(Backend& backend, const Options& options) {
  return offload_to(std::make_shared<GpuAccelerator>(backend, options));
}

}  // namespace sardonyx::gpu
