#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cpu/cpu_provider.h"
#include "ops/core/builder.h"
#include "runtime/program.h"

// Small random graphs, run on every instruction set and compared with the portable kernels.
namespace sardonyx {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

/// An emulator runs this many times fewer cases.
#ifdef SARDONYX_EMULATED
inline constexpr int kThinning = 6;
#else
inline constexpr int kThinning = 1;
#endif

/// Collects what ran: "ConvChannelsLast direct".
class KernelNames final : public StepObserver {
 public:
  void before_step(const StepRecord& /*step*/) override {}
  void after_step(const StepRecord& step) override {
    names.insert(step.node.op_type + " " + std::string(step.kernel));
  }

  std::set<std::string> names;
};

/// A graph under construction, its feeds, and the random numbers that choose them.
class KernelCase : public Builder {
 public:
  explicit KernelCase(uint64_t seed);

  /// Both ends are included.
  int64_t between(int64_t lowest, int64_t highest);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t pick(std::initializer_list<int64_t> values);
  const char* pick(std::initializer_list<const char*> names);
  Ints several(size_t count, int64_t lowest, int64_t highest);
  Ints permutation(size_t count);
  /// Uniform, with a mean of zero.
  Tensor noise(Shape shape, double deviation = 1);
  /// Overwrites a few elements with each of `values`.
  Tensor sprinkled(Tensor tensor, std::initializer_list<float> values);

  Wire* input(Tensor tensor);
  /// An input whose first axis is the batch, which is then that of every output too.
  Wire* batch_input(Tensor tensor);
  /// A batch of images, given channels-first but fed channels-last, so that kernels read the feed itself.
  Wire* image_input(const Tensor& images);
  Wire* weights(const Tensor& tensor);
  void output(Wire* wire);

  int64_t batch = 1;
  /// The greatest difference from the portable kernels, as a share of the greatest finite output or of 1.
  double tolerance = 1e-5;
  CpuOptions options;

  /// The graph on one instruction set.
  std::unique_ptr<Program> load(const std::string& isa) const;
  const std::vector<Value>& feeds() const { return feeds_; }

  /// Expects the portable kernels' values, and the same bits at any thread count and for a sample alone.
  /// Returns what ran on each of `isas`.
  std::vector<std::set<std::string>> check(const std::vector<std::string>& isas = available_isas()) const;

 private:
  explicit KernelCase(std::unique_ptr<Graph> graph) : Builder(*graph), owned_graph_(std::move(graph)) {}
  void check_last_sample(const Program& program, const std::vector<Value>& outputs) const;

  std::unique_ptr<Graph> owned_graph_;
  uint64_t state_ = 0;
  Dim batch_symbol_ = Dim::symbol("batch", 1);
  std::vector<Value> feeds_;
  std::vector<size_t> batch_feeds_;
};

/// Checks `count` cases, and expects each of `kernels` to be part of the name of something that ran, on every
/// instruction set.
void check_cases(int count, std::initializer_list<const char*> kernels,
                 const std::function<void(KernelCase&)>& build,
                 const std::vector<std::string>& isas = available_isas());

/// The parts, one after another.
Ints joined(Ints first, const Ints& second);

}  // namespace sardonyx
