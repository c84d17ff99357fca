#include "observers/step_recorder.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "ops/core/op.h"
#include "passes/core/rule.h"
#include "runtime/device/region.h"

namespace sardonyx {
namespace {

// The description of a step takes as much memory as this many events.
constexpr size_t kEventsPerDescription = 16;

const Tensor* tensor_in(const Value* value) {
  return value && value->is_tensor() ? &value->tensor() : nullptr;
}

std::string key_of(const StepRecord& step) {
  std::string key = step.node.label();
  const auto add = [&](int64_t number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  add(reinterpret_cast<intptr_t>(&step.node));
  for (const std::span<const Value* const> values :
       {step.inputs, std::span<const Value* const>(step.outputs)}) {
    for (const Value* value : values) {
      if (const Tensor* tensor = tensor_in(value)) std::ranges::for_each(tensor->shape(), add);
      add(-1);
    }
  }
  return key;
}

std::optional<ProfiledTensor> describe(const Value* value) {
  const Tensor* tensor = tensor_in(value);
  if (!tensor) return std::nullopt;
  return ProfiledTensor{std::string(onnx_name(tensor->dtype())), tensor->shape()};
}

int64_t bytes_of(const Value* value) {
  return tensor_in(value) ? static_cast<int64_t>(value->tensor().byte_size()) : 0;
}

int64_t count_multiply_adds(const StepRecord& step) {
  if (step.multiply_adds) return *step.multiply_adds;
  std::vector<Fact> facts(step.inputs.size());
  std::vector<const Fact*> inputs(facts.size());
  for (size_t i = 0; i < facts.size(); ++i) {
    if (step.inputs[i]) inputs[i] = &(facts[i] = Fact::of(*step.inputs[i]));
  }
  const Tensor* output = step.outputs.empty() ? nullptr : tensor_in(step.outputs[0]);
  return step.node.op->multiply_adds(inputs, output ? output->size() : 0);
}

ProfiledStep describe(const StepRecord& step, size_t depth, const ProviderNames& providers) {
  const Node& node = step.node;
  const bool has_name = !node.name.empty() || !node.origins.empty();
  ProfiledStep described{.label = node.label(),
                         .name = has_name ? node.label() : format_text("{}_{}", node.op_type, step.index),
                         .op_type = node.op_type,
                         .domain = node.domain,
                         .origins = origins_of(node),
                         .kernel = std::string(step.kernel),
                         .provider = node.as<Region>() ? providers.device : providers.host,
                         .index = step.index,
                         .depth = depth,
                         .scratch_bytes = static_cast<int64_t>(step.scratch_bytes),
                         .multiply_adds = count_multiply_adds(step)};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    described.inputs.push_back(describe(step.inputs[i]));
    const Wire* wire = node.input(i);
    if (!wire || std::ranges::count(std::span(node.inputs()).first(i), wire) > 0) continue;
    const bool is_parameter = !wire->producer() && !wire->is_graph_input();
    (is_parameter ? described.parameter_bytes : described.activation_bytes) += bytes_of(step.inputs[i]);
  }
  for (const Value* output : step.outputs) {
    described.outputs.push_back(describe(output));
    described.output_bytes += bytes_of(output);
  }
  int64_t read = described.activation_bytes + described.parameter_bytes;
  if (node.op_type.starts_with("Gather") || node.is("Slice")) read = std::min(read, described.output_bytes);
  if (!step.is_view && node.subgraphs().empty()) described.moved_bytes = read + described.output_bytes;
  return described;
}

}  // namespace

StepRecorder::StepRecorder(const std::vector<std::string>& counters, size_t most_events)
    : most_events_(most_events), counters_(counters.size()) {
  profile_.counter_problems.resize(counters.size());
  for (size_t i = 0; i < counters.size(); ++i) {
    try {
      const CounterEvent event(counters[i]);
      kept_open_.emplace_back(event, system_thread_id());
      counters_[i] = event;
    } catch (const Error& error) {
      note_problem(i, error.what());
    }
  }
}

StepRecorder::~StepRecorder() = default;

Profile StepRecorder::take() {
  const std::scoped_lock lock(mutex_);
  Profile profile = std::exchange(profile_, {});
  profile_.counter_problems.resize(counters_.size());
  const auto width = static_cast<int64_t>(Profile::kFirstCounter + counters_.size());
  profile.events = Tensor::of({std::ssize(rows_) / width, width}, rows_);
  rows_ = std::vector<int64_t>();
  step_numbers_.clear();
  return profile;
}

void StepRecorder::note_problem(size_t counter, const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  profile_.counter_problems[counter] = problem;
}

void StepRecorder::record(const StepRecord* step, size_t depth, const ProviderNames& providers,
                          std::span<int64_t> row) {
  const std::scoped_lock lock(mutex_);
  const bool is_full = rows_.size() / row.size() >= most_events_ ||
                       profile_.steps.size() > most_events_ / kEventsPerDescription;
  if (is_full) {
    ++profile_.dropped_events;
    return;
  }
  row[Profile::kStep] = Profile::kNone;
  if (step) {
    const auto [number, is_new] = step_numbers_.try_emplace(key_of(*step), std::ssize(profile_.steps));
    if (is_new) profile_.steps.push_back(describe(*step, depth, providers));
    row[Profile::kStep] = number->second;
    profile_.arena_bytes = std::max(profile_.arena_bytes, step->arena_bytes);
  }
  rows_.insert(rows_.end(), row.begin(), row.end());
}

StepRecorder::Run::Run(StepRecorder& recorder, ThreadPool& pool, const ProviderNames& providers)
    : recorder_(recorder),
      providers_(providers),
      thread_(system_thread_id()),
      counters_(recorder.counters_.size()) {
  std::vector<int> threads = recorder.kept_open_.empty() ? std::vector<int>() : pool.worker_ids();
  threads.push_back(thread_);
  for (size_t i = 0; i < counters_.size(); ++i) {
    if (!recorder.counters_[i]) continue;
    try {
      for (const int thread : threads) counters_[i].emplace_back(*recorder.counters_[i], thread);
    } catch (const Error& error) {
      // A sum over some of the threads would pass for the whole.
      counters_[i].clear();
      recorder.note_problem(i, error.what());
    }
  }
  begin();
}

void StepRecorder::Run::before_step(const StepRecord& /*step*/) { begin(); }
void StepRecorder::Run::after_step(const StepRecord& step) { end(&step); }
void StepRecorder::Run::finish() { end(nullptr); }

StepRecorder::Run::Readings StepRecorder::Run::read_counters() const {
  Readings readings;
  for (const std::list<Counter>& on_threads : counters_) {
    for (const Counter& counter : on_threads) readings.push_back(counter.read());
  }
  return readings;
}

void StepRecorder::Run::begin() {
  starts_.push_back({read_counters()});
  starts_.back().time = recorder_.now();
}

void StepRecorder::Run::end(const StepRecord* step) {
  const int64_t time = recorder_.now();
  const Readings readings = read_counters();
  const Start start = std::move(starts_.back());
  starts_.pop_back();
  std::vector<int64_t> row{0, thread_, start.time, time - start.time};
  size_t next = 0;
  for (const std::list<Counter>& on_threads : counters_) {
    bool is_known = !on_threads.empty();
    int64_t total = 0;
    for (const size_t last = next + on_threads.size(); next < last; ++next) {
      const std::optional<int64_t> count = start.readings[next] && readings[next]
                                               ? count_between(*start.readings[next], *readings[next])
                                               : std::nullopt;
      is_known &= count.has_value();
      total += count.value_or(0);
    }
    row.push_back(is_known ? total : Profile::kNone);
  }
  recorder_.record(step, step ? starts_.size() - 1 : 0, providers_, row);
}

}  // namespace sardonyx
