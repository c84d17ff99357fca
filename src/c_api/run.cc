#include "c_api/run.h"

#include "c_api/environment.h"
#include "c_api/packing.h"
#include "c_api/session.h"
#include "c_api/table.h"

namespace sardonyx::c_api {
namespace {

using Names = const char* const*;
using RunFinished = void (*)(void*, OrtValue**, size_t, OrtStatus*);

/// As in ONNX Runtime, a scalar and a tensor of one element may stand for each other. So the engine, which
/// insists on the shape, is not given those.
bool engine_can_fill(const Value& given) {
  if (!given.is_tensor() || !suits_engine(given.tensor())) return false;
  return given.tensor().size() != 1 || given.tensor().device() != kHost;
}

void fill_output(const std::string& name, const Tensor& result, Tensor& given) try {
  const bool stands_for =
      given.size() == 1 && result.size() == 1 && (given.rank() == 0 || result.rank() == 0);
  copy_packed(stands_for ? result.reshaped(given.shape()) : result, given);
} catch (const Error& error) {
  throw Error(error.code(), "The output '" + name + "' cannot be filled. " + error.what());
}

/// Empty if the engine is to allocate everything on the host, which is its quickest way.
std::vector<OutputBinding> bindings_for(const Session& session, std::span<const Wanted> outputs) {
  std::vector<OutputBinding> bindings;
  for (const Wanted& output : outputs) {
    const bool is_filled = engine_can_fill(output.value.value);
    if (!is_filled && output.device == kHost) continue;
    bindings.resize(session.outputs().size());
    bindings[output.index] = {output.device, is_filled ? output.value.tensor() : Tensor()};
  }
  return bindings;
}

OrtValue new_output(const Value& result, const ValueType& stated) {
  OrtValue output{from_engine(result),
                  OrtMemoryInfo::of(result.is_tensor() ? result.tensor().device() : kHost)};
  if (result.kind() != Value::Kind::kSequence) return output;
  const ValueType& sequence = stated.kind == ValueType::Kind::kOptional ? *stated.content : stated;
  ValueType item = sequence.content ? *sequence.content : ValueType{};
  item.shape.reset();
  output.item_type =
      std::make_shared<ValueType>(result.items().empty() ? item : type_of(result.items().front()));
  return output;
}

/// The arguments of Run, apart from the caller's arrays.
struct Request {
  Request(const Session& session, Names input_names, const OrtValue* const* inputs, size_t input_count,
          Names output_names, size_t output_count, OrtValue** given)
      : feeds(empty_feeds(session)), places(array_of(given, output_count, "outputs")) {
    const auto names = pointers_of(input_names, input_count, "inputs' names");
    const auto values = pointers_of(inputs, input_count, "inputs");
    for (size_t i = 0; i < input_count; ++i) feeds[session.input_index(names[i])] = values[i]->value;
    outputs.reserve(output_count);
    for (const char* name : pointers_of(output_names, output_count, "outputs' names")) {
      const OrtValue* place = places[outputs.size()];
      outputs.push_back({session.output_index(name), place ? *place : OrtValue{}});
    }
  }

  /// After a failure, the caller has no new value to release.
  void run(const Session& session, const OrtRunOptions* options) {
    run_session(session, options, std::move(feeds), outputs);
    std::vector<std::unique_ptr<OrtValue>> made(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!places[i]) made[i] = std::make_unique<OrtValue>();
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (made[i]) places[i] = made[i].release();
      // A given tensor is left alone, since the caller may hold pointers into its description.
      if (!places[i]->value.is_tensor()) *places[i] = std::move(outputs[i].value);
    }
  }

  std::vector<Value> feeds;
  std::vector<Wanted> outputs;
  std::span<OrtValue*> places;
};

void add_run_options(Table& table) {
  using Options = OrtRunOptions;
  table.add("CreateRunOptions", [](Options*& out) { out = new Options; });
  table.add_release<Options>("ReleaseRunOptions");
  table.add("RunOptionsSetTerminate", [](Options& options) { options.terminate = true; });
  table.add("RunOptionsUnsetTerminate", [](Options& options) { options.terminate = false; });
  table.add("RunOptionsSetRunLogVerbosityLevel",
            [](Options& options, int level) { options.log_verbosity = level; });
  table.add("RunOptionsGetRunLogVerbosityLevel",
            [](const Options& options, int& out) { out = options.log_verbosity; });
  table.add("RunOptionsSetRunLogSeverityLevel",
            [](Options& options, int level) { options.log_severity = level; });
  table.add("RunOptionsGetRunLogSeverityLevel",
            [](const Options& options, int& out) { out = options.log_severity; });
  table.add("RunOptionsSetRunTag", [](Options& options, const char* tag) { options.tag = tag ? tag : ""; });
  table.add("RunOptionsGetRunTag",
            [](const Options& options, const char*& out) { out = options.tag.c_str(); });
  table.add("AddRunConfigEntry", [](Options& options, Text key, Text value) {
    if (key.empty()) refuse("The key of a configuration entry is empty.");
    const bool is_new = options.config.insert_or_assign(key, value).second;
    if (is_new && !is_run_key(key)) warn_of_idle("the configuration entry '" + key + "'");
  });
  table.add_plain("GetRunConfigEntry", [](const Options& options, Text key) {
    const auto found = options.config.find(key);
    return found == options.config.end() ? nullptr : found->second.c_str();
  });
}

}  // namespace

std::vector<Value> empty_feeds(const Session& session) {
  return std::vector<Value>(session.inputs().size() + session.overridable_initializers().size());
}

void run_session(const Session& session, const OrtRunOptions* options, std::vector<Value> feeds,
                 std::span<Wanted> outputs) {
  if (outputs.empty()) refuse("A run must ask for at least one output.");
  for (Value& feed : feeds) feed = to_engine(feed);
  const std::vector<OutputBinding> bindings = bindings_for(session, outputs);
  RunOptions settings{.outputs = bindings};
  if (options) {
    settings.terminate = &options->terminate;
    for (const auto& entry : options->config) {
      if (is_run_key(entry.first)) settings.config.insert(entry);
    }
  }
  const std::vector<Value> results = session.run_by_index(feeds, settings);
  for (Wanted& output : outputs) {
    const Value& result = results[output.index];
    const Port& port = session.outputs()[output.index];
    if (!output.value.value.is_tensor()) {
      output.value = new_output(result, port.type);
    } else if (!result.is_tensor()) {
      refuse("The output '" + port.name + "' is not a tensor, but it is bound to one.");
    } else if (!engine_can_fill(output.value.value) ||
               result.tensor().bytes() != output.value.tensor().bytes()) {
      fill_output(port.name, from_engine(result).tensor(), output.value.tensor());
    }
  }
}

void add_run_functions(Table& table) {
  add_run_options(table);
  table.add("Run", [](OrtSession& given, const OrtRunOptions* options, Names input_names,
                      const OrtValue* const* inputs, size_t input_count, Names output_names,
                      size_t output_count, OrtValue** outputs) {
    Request(given.session, input_names, inputs, input_count, output_names, output_count, outputs)
        .run(given.session, options);
  });
  table.add("RunAsync", [](OrtSession& given, const OrtRunOptions* options, Names input_names,
                           const OrtValue* const* inputs, size_t input_count, Names output_names,
                           size_t output_count, OrtValue** outputs, RunFinished finished, void* state) {
    if (!finished) refuse("RunAsync needs a callback.");
    std::shared_ptr<Request> request;
    try {
      request = std::make_shared<Request>(given.session, input_names, inputs, input_count, output_names,
                                          output_count, outputs);
    } catch (const Error& error) {
      // The callback hears of a wrong name, as of any other fault of the run.
      return given.pending.start(
          [=] { finished(state, outputs, 0, make_status(error.code(), error.what())); });
    }
    given.pending.start(
        [request, session = std::make_shared<Session>(given.session), options, finished, state]() mutable {
          OrtStatus* status = nullptr;
          try {
            request->run(*session, options);
          } catch (...) {
            status = current_status();
          }
          // Once the callback has been called, the caller may free its allocators, or end the program.
          const std::span<OrtValue*> places = request->places;
          request->outputs.clear();
          session.reset();
          finished(state, places.data(), status ? 0 : places.size(), status);
        });
  });
}

}  // namespace sardonyx::c_api
