#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpu/target.h"

namespace sardonyx::gpu {

/// The operator of a node, within any Fused and ChannelsLast.
const Op* main_op_of(const Node& node);
template <class T>
const T* main_op_as(const Node& node) {
  return dynamic_cast<const T*>(main_op_of(node));
}
template <class T>
bool has_main_op(const Node& node) {
  return main_op_as<T>(node) != nullptr;
}

std::optional<Type> type_of(DType dtype);

/// A node being fitted to shapes. A step may point into the node and the target.
struct Planning {
  const Node& node;
  const StepShapes& shapes;
  const Target& target;
  /// What Family::pack made of input 1, if that is constant.
  const void* packed;

  /// Without the address, which only a run knows.
  Memory input_memory(size_t index) const { return {nullptr, *type_of(shapes.inputs[index]->dtype)}; }
  Memory output_memory(size_t index = 0) const { return {nullptr, *type_of(shapes.outputs[index].dtype)}; }

  /// A step of one job. bind(job, call) gives a copy of the job its addresses.
  template <class Given, class Bind>
  Step step(const char* description, const Given& job, const LaunchShape& shape, const Bind& bind) const {
    return {.description = description,
            .enqueue = [&backend = target.backend, job, shape, bind](const DeviceCall& call) {
              Job bound = job;
              bind(std::get<Given>(bound), call);
              backend.launch(call.stream, bound, shape);
            }};
  }
};

/// For Planning::step.
inline constexpr auto kBindInAndOut = [](auto& job, const DeviceCall& call) {
  job.in.data = call.inputs[0];
  job.out.data = call.outputs[0];
};

/// The kernels for one kind of operator. Every tensor has a Type and a known rank by the time that they see
/// it.
struct Family {
  bool (*takes)(const Node&);
  Step (*plan)(const Planning&);
  /// Why this node cannot run after all, or nothing.
  std::string (*obstacle)(const Node&) = nullptr;
  /// The inputs whose elements are read on planning.
  std::vector<size_t> arguments;
  /// The form in which the device keeps a constant input 1.
  Tensor (*pack)(const Tensor&) = nullptr;
  /// What this GPU lacks for a node without an obstacle, or nothing.
  std::string (*lack)(const Node&, const GpuFeatures&) = nullptr;
};

/// A constant of this type registers a file's families. No two may take the same node.
struct FamilyRegistration {
  FamilyRegistration(std::initializer_list<Family> families);
};
/// Null if none takes the node. Throws if two do.
const Family* family_of(const Node& node);

/// An obstacle unless input 0 is a float, and nothing reads the outputs after the first.
std::string needs_one_float_result(const Node& node);

/// A step that does what these do, in order. They may share scratch memory.
Step in_sequence(std::string description, std::vector<Step> steps);

inline constexpr int kBlockThreads = 256;
/// Enough to keep a large GPU busy. Only beyond that does it pay to give each thread more work.
inline constexpr int64_t kAmpleThreads = 1 << 17;
LaunchShape in_blocks(int64_t blocks, int threads, int shared_bytes);
LaunchShape thread_for_each(int64_t count);

Axes to_axes(std::span<const int64_t> lengths);
Strides to_strides(std::span<const int64_t> strides);

}  // namespace sardonyx::gpu
