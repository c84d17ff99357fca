#include "quantizer/tuning/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <map>
#include <unordered_map>

#include "passes/core/rule.h"
#include "quantizer/tuning/calibration.h"
#include "session/loaded_model.h"

namespace sardonyx::quantizer::tuning {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// It stands still while other programs have the core, which would otherwise decide the fate of a layer.
double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

void repeat_rounds(FunctionRef<void()> round) {
  constexpr int kLeastRounds = 4;
  constexpr int kMostRounds = 200;
  constexpr double kWantedSeconds = 1.5;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < kLeastRounds || (i < kMostRounds && seconds_since(start) < kWantedSeconds); ++i)
    round();
}

/// Keeps the least time that each node's step has taken in one run.
class StepClock final : public StepObserver {
 public:
  StepClock(const Session& session, const Sample& sample)
      : session_(session), feeds_(session.inputs().size() + session.overridable_initializers().size()) {
    for (const auto& [name, value] : sample) feeds_[session.input_index(name)] = value;
  }

  void run() {
    LoadedModel::of(session_).run(feeds_, {}, this);
    for (const auto& [node, seconds] : std::exchange(this_run_, {})) {
      double& least = least_.emplace(node, seconds).first->second;
      least = std::min(least, seconds);
    }
  }

  /// A step with several layers is shared among them equally. Returns the time of all steps.
  double share_out(const std::map<std::string, size_t>& unit_of_node, std::vector<Times>& units,
                   double Times::* side) const {
    double total = 0;
    for (const auto& [node, seconds] : least_) {
      total += seconds;
      std::vector<size_t> sharers;
      for (const std::string& origin : origins_of(*node)) {
        if (const auto found = unit_of_node.find(origin); found != unit_of_node.end())
          sharers.push_back(found->second);
      }
      for (const size_t unit : sharers) units[unit].*side += seconds / static_cast<double>(sharers.size());
    }
    return total;
  }

  void before_step(const StepRecord& /*step*/) override { start_ = thread_seconds(); }
  void after_step(const StepRecord& step) override {
    if (step.node.subgraphs().empty()) this_run_[&step.node] += thread_seconds() - start_;
  }

 private:
  const Session& session_;
  std::vector<Value> feeds_;
  double start_ = 0;
  std::unordered_map<const Node*, double> this_run_, least_;
};

}  // namespace

Times time_runs(const Session& before, const Session& after, const Sample& sample) {
  // A second run finds its weights in the cache, if they fit, as the runs of a service do.
  const auto time = [&](const Session& session, double& least) {
    for (int i = 0; i < 2; ++i) {
      const Clock::time_point start = Clock::now();
      session.run(sample);
      least = std::min(least, seconds_since(start));
    }
  };
  Times times{INFINITY, INFINITY};
  repeat_rounds([&] {
    time(before, times.before);
    time(after, times.after);
  });
  return times;
}

UnitTimes time_units(const Session& before, const Session& after, const std::vector<Unit>& units,
                     const Sample& sample) {
  StepClock exact(before, sample);
  StepClock rounded(after, sample);
  repeat_rounds([&] {
    exact.run();
    rounded.run();
  });
  std::map<std::string, size_t> unit_of_node;
  for (size_t u = 0; u < units.size(); ++u) {
    for (const Layer& layer : units[u].layers) {
      if (is_table(layer)) continue;
      unit_of_node[layer.node->name] = u;
      unit_of_node[layer.node->name + std::string(kNodeSuffix)] = u;
    }
  }
  UnitTimes times{std::vector<Times>(units.size())};
  times.whole = {exact.share_out(unit_of_node, times.units, &Times::before),
                 rounded.share_out(unit_of_node, times.units, &Times::after)};
  return times;
}

}  // namespace sardonyx::quantizer::tuning
