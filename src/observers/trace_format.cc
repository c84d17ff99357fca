#include "observers/trace_format.h"

#include <nlohmann/json.hpp>

namespace sardonyx {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const std::vector<std::optional<ProfiledTensor>>& tensors) {
  Json list = Json::array();
  for (const std::optional<ProfiledTensor>& tensor : tensors) {
    if (tensor) list.emplace_back()[tensor->type] = tensor->shape;
  }
  return list;
}

Json describe(const ProfiledStep& step) {
  Json arguments;
  arguments["op_name"] = step.op_type;
  arguments["provider"] = step.provider;
  arguments["node_index"] = std::to_string(step.index);
  arguments["activation_size"] = std::to_string(step.activation_bytes);
  arguments["parameter_size"] = std::to_string(step.parameter_bytes);
  arguments["output_size"] = std::to_string(step.output_bytes);
  arguments["input_type_shape"] = describe(step.inputs);
  arguments["output_type_shape"] = describe(step.outputs);
  arguments["thread_scheduling_stats"] = "";
  arguments["kernel"] = step.kernel;
  arguments["origins"] = step.origins;
  return arguments;
}

/// Writes a JSON array with one event on each line, without holding all of it.
class EventWriter {
 public:
  EventWriter(StagedFile& file, int process) : file_(file), process_(process) {}

  void add(const char* category, const ProfiledPhase& phase, Json arguments = Json::object()) {
    constexpr int64_t kMicrosecond = 1000;
    constexpr size_t kWorthWriting = 1 << 16;
    Json event;
    event["cat"] = category;
    event["pid"] = process_;
    event["tid"] = phase.thread;
    // Rounding both ends keeps an event inside the one around it.
    event["dur"] = (phase.start + phase.duration) / kMicrosecond - phase.start / kMicrosecond;
    event["ts"] = phase.start / kMicrosecond;
    event["ph"] = "X";
    event["name"] = phase.name;
    event["args"] = std::move(arguments);
    pending_ += std::exchange(separator_, ",\n");
    pending_ += event.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
    if (pending_.size() >= kWorthWriting) file_.write(std::exchange(pending_, {}));
  }

  void finish() { file_.write(pending_ + "\n]\n"); }

 private:
  StagedFile& file_;
  int process_;
  std::string pending_ = "[";
  const char* separator_ = "\n";
};

}  // namespace

bool is_trace_argument(std::string_view name) { return describe(ProfiledStep{}).contains(std::string(name)); }

void write_trace(StagedFile& file, int process, std::span<const ProfiledPhase> loading,
                 const Profile& profile, std::span<const std::string> counter_labels) {
  EventWriter writer(file, process);
  for (const ProfiledPhase& phase : loading) writer.add("Session", phase);
  const int64_t width = profile.events.dim(1);
  for (int64_t event = 0; event < profile.events.dim(0); ++event) {
    const int64_t* row = profile.events.data<int64_t>() + event * width;
    const auto named = [&](std::string name) {
      return ProfiledPhase{.name = std::move(name),
                           .thread = row[Profile::kThread],
                           .start = row[Profile::kStart],
                           .duration = row[Profile::kDuration]};
    };
    if (row[Profile::kStep] == Profile::kNone) {
      writer.add("Session", named("SequentialExecutor::Execute"));
      writer.add("Session", named("model_run"));
      continue;
    }
    const ProfiledStep& step = profile.steps[row[Profile::kStep]];
    Json arguments = describe(step);
    for (size_t i = 0; i < counter_labels.size(); ++i) {
      const int64_t count = row[Profile::kFirstCounter + i];
      if (count != Profile::kNone) arguments[counter_labels[i]] = std::to_string(count);
    }
    writer.add("Node", named(step.name + "_kernel_time"), std::move(arguments));
  }
  writer.finish();
}

}  // namespace sardonyx
