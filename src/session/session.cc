#include "sardonyx/session.h"

#include "onnx/read/model_reader.h"
#include "session/held_model.h"
#include "session/loaded_model.h"

namespace sardonyx {

Session::Session(std::shared_ptr<const LoadedModel> model) : model_(std::move(model)) {}

Session Session::from_file(const std::string& path, const SessionOptions& options) {
  const auto held = std::make_shared<HeldModel>(path);
  return LoadedModel::load(held->read(), options, [held] { return held->read_again(); });
}

Session Session::from_bytes(std::span<const std::byte> bytes, const SessionOptions& options) {
  return LoadedModel::load(read_model_bytes(bytes), options);
}

const std::vector<Port>& Session::inputs() const { return model_->interface().inputs(); }
const std::vector<Port>& Session::outputs() const { return model_->interface().outputs(); }
const std::vector<Port>& Session::overridable_initializers() const {
  return model_->interface().overridables();
}
const ModelMetadata& Session::metadata() const { return model_->metadata(); }
const std::vector<ProviderChoice>& Session::providers() const { return model_->providers(); }
const std::vector<std::string>& Session::warnings() const { return model_->warnings(); }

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
  return model_->run(feeds, options);
}

void Session::release_memory() const { model_->release_memory(); }

}  // namespace sardonyx
