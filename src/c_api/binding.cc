// Inputs and outputs that are named once, for many runs.
#include <algorithm>

#include "c_api/packing.h"
#include "c_api/run.h"
#include "c_api/session.h"
#include "c_api/table.h"

struct OrtIoBinding {
  sardonyx::Session session;
  std::vector<sardonyx::Value> feeds;
  /// In the order in which they were first bound.
  std::vector<sardonyx::c_api::Wanted> outputs;
  /// Those outputs as the last run left them.
  mutable std::vector<sardonyx::c_api::Wanted> results;
};

namespace sardonyx::c_api {
namespace {

void bind_output(OrtIoBinding& binding, const Wanted& output) {
  const size_t position =
      std::ranges::find(binding.outputs, output.index, &Wanted::index) - binding.outputs.begin();
  for (std::vector<Wanted>* list : {&binding.outputs, &binding.results}) {
    list->resize(std::max(list->size(), position + 1));
    (*list)[position] = output;
  }
}

bool is_held(const Value& result) { return result.is_tensor() && result.tensor().owner().use_count() > 1; }

/// ONNX Runtime allocates an output in the first run and fills it in the others, so a program may fetch it
/// once.
void refill_if_held(Wanted& earlier, Wanted& latest) {
  if (!is_held(earlier.value.value) || !latest.value.value.is_tensor()) return;
  Tensor& held = earlier.value.tensor();
  const Tensor& result = latest.value.tensor();
  if (held.bytes() == result.bytes() || held.shape() != result.shape() || held.dtype() != result.dtype())
    return;
  copy_packed(result, held);
  latest = std::move(earlier);
}

void run_binding(const OrtIoBinding& binding, const OrtRunOptions* options) {
  // What nobody holds is freed before the run needs memory.
  for (size_t i = 0; i < binding.results.size(); ++i) {
    if (!is_held(binding.results[i].value.value)) binding.results[i] = binding.outputs[i];
  }
  std::vector<Wanted> results = binding.outputs;
  run_session(binding.session, options, binding.feeds, results);
  for (size_t i = 0; i < results.size(); ++i) refill_if_held(binding.results[i], results[i]);
  binding.results = std::move(results);
}

void wait_for_device_of(const Value& value) {
  if (value.is_tensor()) synchronize_device(value.tensor().device());
}

void add_bound_outputs(Table& table) {
  table.add("GetBoundOutputNames", [](const OrtIoBinding& binding, OrtAllocator& allocator, char*& joined,
                                      size_t*& lengths, size_t& count) {
    Allocation<size_t> sizes = allocate_array<size_t>(allocator, binding.outputs.size());
    std::string text;
    for (size_t i = 0; i < binding.outputs.size(); ++i) {
      const std::string& name = binding.session.outputs()[binding.outputs[i].index].name;
      sizes[i] = name.size();
      text += name;
    }
    joined = binding.outputs.empty() ? nullptr : hand_over(allocator, text);
    lengths = sizes.release();
    count = binding.outputs.size();
  });
  table.add("GetBoundOutputValues",
            [](const OrtIoBinding& binding, OrtAllocator& allocator, OrtValue**& out, size_t& count) {
              Allocation<OrtValue*> array = allocate_array<OrtValue*>(allocator, binding.results.size());
              std::vector<std::unique_ptr<OrtValue>> values;
              values.reserve(binding.results.size());
              for (const Wanted& result : binding.results)
                values.push_back(std::make_unique<OrtValue>(result.value));
              for (size_t i = 0; i < values.size(); ++i) array[i] = values[i].release();
              out = array.release();
              count = values.size();
            });
}

}  // namespace

void add_binding_functions(Table& table) {
  table.add("CreateIoBinding", [](OrtSession& given, OrtIoBinding*& out) {
    out = new OrtIoBinding{given.session, empty_feeds(given.session)};
  });
  table.add_release<OrtIoBinding>("ReleaseIoBinding");
  table.add("BindInput", [](OrtIoBinding& binding, Text name, const OrtValue& value) {
    binding.feeds[binding.session.input_index(name)] = value.value;
  });
  table.add("BindOutput", [](OrtIoBinding& binding, Text name, const OrtValue& value) {
    bind_output(binding, {binding.session.output_index(name), value});
  });
  table.add("BindOutputToDevice", [](OrtIoBinding& binding, Text name, const OrtMemoryInfo& memory) {
    bind_output(binding, {.index = binding.session.output_index(name), .device = memory.device()});
  });
  table.add_plain("ClearBoundInputs",
                  [](OrtIoBinding& binding) { std::ranges::fill(binding.feeds, Value()); });
  table.add_plain("ClearBoundOutputs", [](OrtIoBinding& binding) {
    binding.outputs.clear();
    binding.results.clear();
  });
  table.add("SynchronizeBoundInputs", [](OrtIoBinding& binding) {
    for (const Value& feed : binding.feeds) wait_for_device_of(feed);
    for (const Wanted& output : binding.outputs) wait_for_device_of(output.value.value);
  });
  // The outputs are complete when a run returns.
  table.add("SynchronizeBoundOutputs", [](OrtIoBinding&) {});
  table.add("RunWithBinding",
            [](OrtSession& given, const OrtRunOptions* options, const OrtIoBinding& binding) {
              // Copies of one session share their lists.
              if (&given.session.outputs() != &binding.session.outputs())
                refuse("The binding was made for another session.");
              run_binding(binding, options);
            });
  add_bound_outputs(table);
}

}  // namespace sardonyx::c_api
