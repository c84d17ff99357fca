#include "session/bound_run.h"

#include <algorithm>

#include "base/error.h"
#include "providers/cuda.h"
#include "runtime/device/accelerator.h"

namespace sardonyx {
namespace {

bool is_on_device(const Value& value) { return value.is_tensor() && value.tensor().device() != kHost; }

struct AddressRange {
  explicit AddressRange(const Tensor& tensor)
      : begin(reinterpret_cast<uintptr_t>(tensor.bytes())),
        end(tensor.dtype() == DType::kUndefined ? begin : begin + tensor.byte_size()) {}

  bool overlaps(const AddressRange& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin;
  uintptr_t end;
};

void add_addresses(const Value& value, std::vector<AddressRange>& ranges) {
  if (value.is_tensor()) ranges.emplace_back(value.tensor());
  if (value.kind() != Value::Kind::kSequence) return;
  for (const Value& item : value.items()) add_addresses(item, ranges);
}

/// A region copies from and to any address, so it would not notice a device that is not there.
void check_device(const Value& value) {
  if (is_on_device(value)) cuda_backend(value.tensor().device());
}

/// Kernels assume that an output overlaps nothing, so such memory is filled only after the run. The exception
/// is a state, which may be its own input. Returns none if those given will do.
std::vector<OutputBinding> safer_bindings(std::span<const OutputBinding> given, std::span<const Value> inputs,
                                          std::span<const GraphState> states) {
  std::vector<AddressRange> used;
  used.reserve(inputs.size() + given.size());
  for (const Value& input : inputs) add_addresses(input, used);
  for (const OutputBinding& output : given) used.emplace_back(output.memory);
  std::vector<int64_t> allowed_users(given.size(), 1);
  for (const GraphState& state : states) {
    if (is_bound_in_place(state, inputs, given)) allowed_users[state.output] = 2;
  }
  std::vector<OutputBinding> safer;
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor& memory = given[i].memory;
    if (memory.dtype() == DType::kUndefined) continue;
    const auto is_user = [own = AddressRange(memory)](const AddressRange& other) {
      return own.overlaps(other);
    };
    const bool overlaps = std::ranges::count_if(used, is_user) > allowed_users[i];
    if (!overlaps && given[i].device == memory.device()) continue;
    if (safer.empty()) safer.assign(given.begin(), given.end());
    safer[i] = {memory.device(), overlaps ? Tensor() : memory};
  }
  return safer;
}

/// Makes the result the tensor that the binding asks for.
void deliver(Value& result, const OutputBinding& binding, bool is_repeated, const std::string& name,
             const Accelerator* accelerator) {
  if (binding.memory.dtype() == DType::kUndefined) {
    if (!result.is_tensor()) {
      if (binding.device == kHost) return;
      fail(ErrorCode::kInvalidArgument, "The output '{}' is not a tensor, so it cannot be on a GPU.", name);
    }
    if (!is_repeated && result.tensor().device() == binding.device) return;
  } else if (!result.is_tensor() || result.tensor().dtype() != binding.memory.dtype() ||
             result.tensor().shape() != binding.memory.shape()) {
    fail(ErrorCode::kInvalidArgument, "The output '{}' is {}, but it is bound to {}.", name, Fact::of(result),
         Fact::of(binding.memory));
  } else if (result.tensor().bytes() == binding.memory.bytes() && !is_on_device(result) &&
             binding.memory.device() == kHost) {
    result.tensor() = binding.memory;
    return;
  }
  const Tensor& tensor = result.tensor();
  Tensor target = binding.memory.dtype() == DType::kUndefined
                      ? allocate_tensor(tensor.dtype(), tensor.shape(), binding.device)
                      : binding.memory;
  if (accelerator && target.device() != kHost && target.bytes() != tensor.bytes())
    accelerator->wait_for_user_stream();
  copy_tensor(tensor, target);
  result = std::move(target);
}

}  // namespace

std::vector<Value> run_bound(const Program& program, std::span<const Value> inputs,
                             const std::vector<Port>& outputs, const RunContext& context,
                             const Accelerator* accelerator) {
  if (context.outputs.empty() && std::ranges::none_of(inputs, is_on_device))
    return program.run(inputs, context);
  if (context.outputs.size() > outputs.size())
    fail(ErrorCode::kInvalidArgument, "The model has {} outputs, but {} are bound.", outputs.size(),
         context.outputs.size());
  for (const Value& input : inputs) check_device(input);
  for (const OutputBinding& output : context.outputs) {
    if (output.memory.device() != kHost) check_device(output.memory);
  }
  std::vector<Value> reachable;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_on_device(inputs[i]) || program.takes_from_device(i, inputs[i].tensor().device())) continue;
    if (accelerator) accelerator->wait_for_user_stream();
    if (reachable.empty()) reachable.assign(inputs.begin(), inputs.end());
    reachable[i] = to_device(inputs[i].tensor(), kHost);
  }
  const std::vector<OutputBinding> safer = safer_bindings(context.outputs, inputs, program.states());
  RunContext bound = context;
  if (!safer.empty()) bound.outputs = safer;
  std::vector<Value> results = program.run(reachable.empty() ? inputs : reachable, bound);

  // On a device, outputs that are one value of the graph come back in one memory.
  const std::vector<Value> as_run =
      std::ranges::any_of(results, is_on_device) ? results : std::vector<Value>();
  const OutputBinding unbound;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto is_same = [&](const Value& earlier) {
      return earlier.is_tensor() &&
             AddressRange(results[i].tensor()).overlaps(AddressRange(earlier.tensor()));
    };
    const bool is_repeated =
        is_on_device(results[i]) && std::ranges::any_of(std::span(as_run).first(i), is_same);
    deliver(results[i], i < context.outputs.size() ? context.outputs[i] : unbound, is_repeated,
            outputs[i].name, accelerator);
  }
  return results;
}

}  // namespace sardonyx
