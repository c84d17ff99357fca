// Simulates a model on more cores than the machine has. benchmarks/README.md has the method.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <limits>
#include <list>
#include <random>

#include "base/convert.h"
#include "base/platform/core_count.h"
#include "base/text.h"
#include "session/loaded_model.h"
#include "simulated_workers.h"

namespace sardonyx::simulation {
namespace {

constexpr const char* kUsage = "usage: many_cores MODEL BATCH ROUNDS THREADS...";
constexpr int64_t kTextLength = 128;
constexpr size_t kKernelsShown = 8;

/// Floats are random and integers are 1, which suits token numbers and masks.
std::vector<Value> make_feeds(const Session& session, int64_t batch) {
  std::mt19937 generator(0);
  std::vector<Value> feeds;
  for (const Port& port : session.inputs()) {
    require(port.type.shape.has_value(), "the input '{}' is not a tensor of known rank", port.name);
    Shape shape;
    for (const Dimension& axis : *port.type.shape)
      shape.push_back(axis.length.value_or(shape.empty() ? batch : kTextLength));
    Tensor numbers(DType::kFloat32, shape);
    for (float& number : numbers.values<float>())
      number = is_float(port.type.dtype) ? std::uniform_real_distribution<float>(-1, 1)(generator) : 1;
    feeds.emplace_back(converted(numbers, port.type.dtype));
  }
  return feeds;
}

Cost total(const std::map<std::string, Cost>& costs) {
  Cost sum;
  for (const auto& [kernel, cost] : costs) {
    sum.time += cost.time;
    sum.work += cost.work;
  }
  return sum;
}

/// One number of threads: simulated and, if the machine has that many cores, real.
class Trial {
 public:
  explicit Trial(int threads) : Trial(threads, std::make_unique<SimulatedWorkers>(threads)) {}

  void run(const Program& program, std::span<const Value> feeds, int64_t batch) {
    workers_.start_run();
    if (batch == 1) {
      program.run(feeds, {.pool = simulated_, .observer = &workers_});
    } else {
      // An observer would keep the samples from running side by side.
      workers_.begin_step();
      program.run(feeds, {.pool = simulated_, .may_split_batch = true});
      workers_.end_step("all");
    }
    if (threads() == 1 || threads() > usable_cores()) return;
    const auto start = std::chrono::steady_clock::now();
    program.run(feeds, {.pool = real_, .may_split_batch = true});
    real_time_ =
        std::min(real_time_, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

  int threads() const { return simulated_.threads(); }
  std::map<std::string, Cost> costs() const { return workers_.costs(); }
  std::string real_time() const {
    return real_time_ == kNotRun ? "-" : format_text("{:.3f}", 1e3 * real_time_);
  }

 private:
  static constexpr double kNotRun = std::numeric_limits<double>::infinity();

  Trial(int threads, std::unique_ptr<SimulatedWorkers> workers)
      : workers_(*workers), simulated_(threads, std::move(workers)), real_(threads) {}

  SimulatedWorkers& workers_;
  ThreadPool simulated_;
  ThreadPool real_;
  double real_time_ = kNotRun;
};

std::string cells(const Cost& cost, const Cost& alone, int threads) {
  return format_text("{:.3f} | {:.0f}% | {:.2f}", 1e3 * cost.time, 100 * alone.time / (threads * cost.time),
                     cost.work / alone.work);
}

void print_slowest_kernels(const Trial& trial, const Trial& alone) {
  const std::map<std::string, Cost> costs = trial.costs();
  std::map<std::string, Cost> costs_alone = alone.costs();
  std::vector<std::pair<std::string, Cost>> slowest(costs.begin(), costs.end());
  std::ranges::sort(slowest, std::greater(), [](const auto& entry) { return entry.second.time; });
  slowest.resize(std::min(slowest.size(), kKernelsShown));
  std::printf("\n| Kernel, on %d threads | Simulated ms | Efficiency | Work |\n|---|--:|--:|--:|\n",
              trial.threads());
  for (const auto& [kernel, cost] : slowest)
    std::puts(format_text("| {} | {} |", kernel, cells(cost, costs_alone[kernel], trial.threads())).c_str());
}

void simulate(const std::vector<std::string>& arguments) {
  require(arguments.size() > 3, "{}", kUsage);
  const Session session = Session::from_file(arguments[0], {.threads = 1});
  const int64_t batch = std::stoi(arguments[1]);
  const std::vector<Value> feeds = make_feeds(session, batch);
  std::list<Trial> trials;
  trials.emplace_back(1);
  for (const std::string& threads : std::span(arguments).subspan(3))
    trials.emplace_back(std::max(std::stoi(threads), 1));
  for (int round = 0; round < std::max(std::stoi(arguments[2]), 1); ++round) {
    for (Trial& trial : trials) trial.run(LoadedModel::of(session).program(), feeds, batch);
  }

  const Cost alone = total(trials.front().costs());
  std::puts("| Threads | Simulated ms | Efficiency | Work | Real ms |\n|--:|--:|--:|--:|--:|");
  for (const Trial& trial : trials) {
    std::puts(format_text("| {} | {} | {} |", trial.threads(),
                          cells(total(trial.costs()), alone, trial.threads()), trial.real_time())
                  .c_str());
  }
  if (batch == 1) print_slowest_kernels(trials.back(), trials.front());
}

}  // namespace
}  // namespace sardonyx::simulation

int main(int argc, char** argv) {
  try {
    sardonyx::simulation::simulate({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
