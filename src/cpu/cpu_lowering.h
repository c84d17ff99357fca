#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/weight_memory.h"
#include "ops/fused/fused.h"
#include "runtime/provider.h"

namespace sardonyx::cpu {

/// A node, offered to the tuned kernels. Only `kernels` and the operators outlive the offer.
struct Lowering {
  const Node& node;
  /// The node's terms. There is only one unless the node is fused.
  const Fused& fused;
  const Kernels& kernels;
  /// For packing weights.
  ThreadPool& pool;
  WeightMemory& memory;

  /// The first term's operator.
  const Op* op() const { return fused.terms.front().op.get(); }
  template <class T>
  const T* as() const {
    return dynamic_cast<const T*>(op());
  }
  /// Whether the first term has this input. Those of later terms follow its last.
  bool has_input(size_t index) const {
    return index < fused.terms.front().arguments.size() && node.input(index);
  }
  /// A constant input that has elements, or null.
  const Tensor* weights(size_t index) const {
    const Tensor* tensor = has_input(index) ? node.input(index)->constant() : nullptr;
    return tensor && tensor->size() > 0 ? tensor : nullptr;
  }
  /// Whether nothing reads the outputs after the first.
  bool has_one_result() const;
};

/// Returns null for a node that is not its own.
using KernelFactory = std::unique_ptr<Kernel> (*)(const Lowering&);

/// Says which types of input 0 a factory is for.
using TypeTest = bool (*)(DType);
constexpr bool is_float32(DType dtype) { return dtype == DType::kFloat32; }
constexpr bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

/// A constant of this type registers a file's kernels. No two may take the same node.
struct KernelRegistration {
  /// For nodes whose input 0 is float32.
  KernelRegistration(std::initializer_list<KernelFactory> factories);
  KernelRegistration(TypeTest takes, std::initializer_list<KernelFactory> factories);
};

/// Offers a node to every factory that is registered for its type. Throws if two take it.
std::unique_ptr<Kernel> lower(const Lowering& lowering);

/// A kernel from its planning function, which holds the packed weights. A step may point into that function.
std::unique_ptr<Kernel> make_kernel(std::function<Step(const StepShapes&)> plan,
                                    std::vector<size_t> packed_inputs = {});

inline const float* floats(const KernelContext& context, size_t input) {
  return context.input(input).data<float>();
}
inline float* scratch_floats(const KernelContext& context) {
  return reinterpret_cast<float*>(context.scratch());
}

/// A count of floats, rounded up so that what follows them starts a cache line of its own.
constexpr int64_t in_whole_lines(int64_t count) { return round_up(count, 16); }

}  // namespace sardonyx::cpu
