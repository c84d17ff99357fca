#include "runtime/device/device_executor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace sardonyx {
namespace {

constexpr size_t kMostPrecedents = 64;
// Another thread that waits for the whole device spoils a recording.
constexpr int kMostAttempts = 3;
constexpr size_t kKernelAlignment = 16;

std::byte* at(const std::shared_ptr<void>& block, size_t offset) {
  return static_cast<std::byte*>(block.get()) + offset;
}

bool is_arena_to_be_split() {
  const char* setting = std::getenv("SARDONYX_CUDA_SPLIT_ARENA");
  return setting && std::string_view(setting) == "1";
}

void copy_on_host(std::byte* to, const std::byte* from, size_t bytes, ThreadPool& pool) {
  constexpr size_t kPiece = 4096;
  pool.for_ranges(ceil_div(static_cast<int64_t>(bytes), kPiece), kPiece / 16, [&](size_t begin, size_t end) {
    std::memcpy(to + begin * kPiece, from + begin * kPiece, std::min(end * kPiece, bytes) - begin * kPiece);
  });
}

}  // namespace

DeviceExecutor::DeviceExecutor(const DeviceSchedule& loaded)
    : loaded_(loaded),
      device_(loaded.accelerator->memory().device()),
      splits_arena_(is_arena_to_be_split()),
      faults_(device_.allocate_pinned((loaded.schedule.nodes.size() + 1) * sizeof(int32_t))),
      stream_(loaded.accelerator->make_stream()) {
  std::fill_n(faults(), loaded.schedule.nodes.size(), 0);
}

void DeviceExecutor::make_room(const DevicePlan& plan) {
  // Growing by more than is needed spares a slowly growing input a new block for each run.
  if (!arena_ || plan.arena_bytes > arena_bytes_) {
    const DeviceMemory& memory = loaded_.accelerator->memory();
    precedents_.clear();
    const size_t slack = std::exchange(arena_, nullptr) ? plan.arena_bytes / 4 : 0;
    arena_bytes_ = plan.arena_bytes + (plan.arena_bytes + slack <= memory.room() ? slack : 0);
    arena_ = memory.allocate(arena_bytes_);
  }
  if (!staging_ || plan.staging_bytes > staging_bytes_) {
    precedents_.clear();
    staging_bytes_ = plan.staging_bytes + (std::exchange(staging_, nullptr) ? plan.staging_bytes / 4 : 1);
    staging_ = device_.allocate_pinned(staging_bytes_);
  }
}

std::byte* DeviceExecutor::in_arena(size_t offset, size_t bytes) {
  if (!splits_arena_ || bytes == 0) return at(arena_, offset);
  // A plan runs directly before it is recorded, so this never allocates during a recording.
  std::shared_ptr<void>& part = arena_parts_[{offset, bytes}];
  if (!part) part = loaded_.accelerator->memory().allocate(bytes);
  return at(part, 0);
}

DeviceExecutor::End DeviceExecutor::end_of(const Tensor& tensor, const DevicePlan::Port& port,
                                           bool may_be_direct) const {
  if (port.bytes == 0) return {nullptr, false};
  if (tensor.device() == kHost) return {at(staging_, port.staging_offset), false};
  auto* address = const_cast<std::byte*>(tensor.bytes());
  const bool is_aligned = reinterpret_cast<uintptr_t>(address) % kKernelAlignment == 0;
  return {address, may_be_direct && is_aligned};
}

void DeviceExecutor::run(const std::shared_ptr<const DevicePlan>& plan, std::span<const Value> inputs,
                         std::span<Tensor> outputs, ThreadPool& pool) {
  make_room(*plan);
  std::vector<End> ends;
  bool touches_others = false;
  // A recorded copy is tied to an allocation, which the caller may free and make again at the same address.
  bool may_record = true;
  const auto add_end = [&](const Tensor& tensor, const DevicePlan::Port& port, bool may_be_direct) {
    const End& end = ends.emplace_back(end_of(tensor, port, may_be_direct));
    touches_others |= tensor.device() != kHost;
    may_record &= tensor.device() == kHost || end.is_direct || !end.address;
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& tensor = inputs[i].tensor();
    add_end(tensor, plan->inputs[i], true);
    if (tensor.device() == kHost)
      copy_on_host(ends.back().address, tensor.bytes(), plan->inputs[i].bytes, pool);
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    add_end(outputs[i], plan->outputs[i], plan->outputs[i].is_movable);
  if (touches_others) stream_->follow_default_stream();
  try {
    may_record ? replay_or_enqueue(plan, ends) : enqueue(*plan, ends);
  } catch (const StepRefused&) {
    // Once a kernel has crashed, every call fails. Then this throws, with the true cause.
    stream_->synchronize();
    throw;
  }
  stream_->synchronize();
  check_faults(*plan);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].device() == kHost)
      copy_on_host(outputs[i].bytes(), ends[inputs.size() + i].address, plan->outputs[i].bytes, pool);
  }
}

void DeviceExecutor::replay_or_enqueue(const std::shared_ptr<const DevicePlan>& plan,
                                       const std::vector<End>& ends) {
  const auto found = std::ranges::find_if(
      precedents_, [&](const Precedent& earlier) { return earlier.plan == plan && earlier.ends == ends; });
  if (found == precedents_.end()) {
    // Recording costs more than a run, so it waits for a sign that these shapes and addresses recur.
    precedents_.push_front({plan, ends});
    if (precedents_.size() > kMostPrecedents) precedents_.pop_back();
    return enqueue(*plan, ends);
  }
  precedents_.splice(precedents_.begin(), precedents_, found);
  if (loaded_.accelerator->replays() && !found->recording && found->attempts < kMostAttempts) {
    ++found->attempts;
    found->recording = record(*plan, ends);
  }
  if (!found->recording) return enqueue(*plan, ends);
  found->recording->replay();
  loaded_.accelerator->activity().note_replay();
}

std::unique_ptr<Recording> DeviceExecutor::record(const DevicePlan& plan, std::span<const End> ends) {
  DeviceActivity& activity = loaded_.accelerator->activity();
  try {
    std::unique_ptr<Recording> recording = stream_->record([&] { enqueue(plan, ends); });
    activity.note_capture();
    return recording;
  } catch (const Error& error) {
    // If recording was not the cause, the error comes again when the work is done directly.
    activity.note_failed_capture(error.what());
    return nullptr;
  }
}

void DeviceExecutor::enqueue(const DevicePlan& plan, std::span<const End> ends) {
  const std::span<const End> output_ends = ends.subspan(plan.inputs.size());
  std::vector<void*> addresses(plan.roots.size());
  std::ranges::transform(loaded_.weights, addresses.begin(), &std::shared_ptr<void>::get);
  for (const auto& [slot, block] : plan.constants) addresses[slot] = block.get();
  for (const auto& [slot, offset, bytes] : plan.arena_places) addresses[slot] = in_arena(offset, bytes);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    if (output_ends[i].is_direct) addresses[plan.outputs[i].root] = output_ends[i].address;
  }
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    void*& address = addresses[plan.inputs[i].root];
    if (ends[i].is_direct) {
      address = ends[i].address;
    } else if (ends[i].address) {
      stream_->copy(address, ends[i].address, plan.inputs[i].bytes);
    }
  }

  std::vector<void*> arguments;
  for (const PlannedStep& planned : plan.plan.steps) {
    if (!planned.step.enqueue || planned.mode == PlannedStep::Mode::kView) continue;
    const ScheduledNode& node = loaded_.schedule.nodes[planned.node];
    arguments.clear();
    for (const std::vector<Slot>* slots : {&node.inputs, &node.outputs}) {
      for (const Slot slot : *slots)
        arguments.push_back(slot == kNoSlot ? nullptr : addresses[plan.roots[slot]]);
    }
    try {
      planned.step.enqueue({.stream = *stream_,
                            .inputs = std::span(arguments).first(node.inputs.size()),
                            .outputs = std::span(arguments).subspan(node.inputs.size()),
                            .scratch = in_arena(planned.scratch_offset, planned.step.scratch_bytes),
                            .fault = faults() + planned.node});
    } catch (const StepRefused&) {
      throw;
    } catch (const Error& error) {
      fail_in_node(*node.node, {}, error);
    }
  }

  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    if (output_ends[i].address && !output_ends[i].is_direct)
      stream_->copy(output_ends[i].address, addresses[plan.outputs[i].root], plan.outputs[i].bytes);
  }
}

void DeviceExecutor::check_faults(const DevicePlan& plan) const {
  for (const PlannedStep& planned : plan.plan.steps) {
    if (faults()[planned.node] != 0)
      fail_in_node(*loaded_.schedule.nodes[planned.node].node, {},
                   Error(ErrorCode::kInvalidArgument, planned.step.fault));
  }
}

}  // namespace sardonyx
