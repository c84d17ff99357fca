#include "sardonyx/session.h"

#include "base/error.h"
#include "sardonyx/background.h"
#include "session/config.h"
#include "session/loaded_model.h"

namespace sardonyx {

Session::Session(std::shared_ptr<const LoadedModel> model) : model_(std::move(model)) {}

const std::vector<Port>& Session::inputs() const { return model_->interface().inputs(); }
const std::vector<Port>& Session::outputs() const { return model_->interface().outputs(); }
const std::vector<Port>& Session::overridable_initializers() const {
  return model_->interface().overridables();
}
const ModelMetadata& Session::metadata() const { return model_->metadata(); }
const std::vector<ProviderChoice>& Session::providers() const { return model_->providers(); }
const std::vector<std::string>& Session::warnings() const { return model_->warnings(); }
const std::vector<std::string>& Session::external_files() const { return model_->external_files(); }

size_t Session::input_index(std::string_view name) const { return model_->interface().feed_index(name); }
size_t Session::output_index(std::string_view name) const { return model_->interface().output_index(name); }

std::vector<Value> Session::run(const std::map<std::string, Value>& feeds,
                                const std::vector<std::string>& output_names,
                                const RunOptions& options) const {
  std::vector<Value> ordered(model_->interface().feed_count());
  for (const auto& [name, value] : feeds) ordered[input_index(name)] = value;
  std::vector<size_t> wanted;
  wanted.reserve(output_names.size());
  for (const std::string& name : output_names) wanted.push_back(output_index(name));

  std::vector<Value> all = run_by_index(ordered, options);
  if (wanted.empty()) return all;
  std::vector<Value> results;
  results.reserve(wanted.size());
  for (const size_t index : wanted) results.push_back(all[index]);
  return results;
}

std::vector<Value> Session::run_by_index(std::span<const Value> feeds, const RunOptions& options) const {
  if (options.config.empty()) [[likely]]
    return model_->run(feeds, options);
  for (const std::string& warning : idle_entries(options.config, is_run_key))
    model_->logger().write(Severity::kWarning, warning);
  if (config_value(options.config, kArenaShrinkageKey).empty()) return model_->run(feeds, options);
  std::vector<Value> outputs;
  try {
    outputs = model_->run(feeds, options);
  } catch (...) {
    release_memory();
    throw;
  }
  release_memory();
  return outputs;
}

void Session::run_async(std::map<std::string, Value> feeds, std::vector<std::string> output_names,
                        RunCallback callback, RunOptions options) const {
  if (!callback) fail(ErrorCode::kInvalidArgument, "An asynchronous run needs a callback.");
  run_in_background(model_.get(), [session = *this, feeds = std::move(feeds), names = std::move(output_names),
                                   callback = std::move(callback), options = std::move(options)] {
    std::vector<Value> outputs;
    std::exception_ptr error;
    try {
      outputs = session.run(feeds, names, options);
    } catch (...) {
      error = std::current_exception();
    }
    callback(std::move(outputs), error);
  });
}

void Session::start_profiling(const std::string& prefix) const { model_->profiling().start(prefix); }
std::string Session::end_profiling() const { return model_->profiling().end(); }
int64_t Session::profiling_start_time() const { return model_->profiling().start_time(); }
void Session::set_profiler(std::optional<Profiler> profiler) const {
  model_->profiling().set_profiler(std::move(profiler));
}

void Session::release_memory() const { model_->release_memory(); }

}  // namespace sardonyx
