#pragma once

#include <array>
#include <compare>
#include <memory>
#include <string>
#include <vector>

#include "gpu/kernels/jobs.h"
#include "runtime/device/device.h"

// All that the GPU provider asks of the library that drives a GPU. That library knows nothing of graphs, and
// links nothing of the engine.
namespace sardonyx::gpu {

/// What both libraries may add to their sums: y = activation(sum + bias + addend).
struct Finish {
  /// There is no Relu, since cuBLASLt's turns NaN into zero, and only cuDNN's slowest engine promises not to.
  enum class Activation : uint8_t { kNone, kGeluTanh };

  /// One element for each filter or column.
  bool has_bias = false;
  /// Laid out like y, and never the same memory.
  bool has_addend = false;
  Activation activation = Activation::kNone;

  auto operator<=>(const Finish&) const = default;
};

/// x is [batch, spatial..., channels], the weights are [filters, kernel..., channels / groups], and y is
/// [batch, spatial..., filters], all dense and with elements. Sums are kept in float32.
struct ConvProblem {
  Type type;
  /// Whether float32 factors may be rounded to TF32.
  bool allows_tf32;
  /// Whether to time the candidates, or else trust the library's ranking.
  bool searches;
  int64_t batch;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  /// Two or three. The first entries of the arrays count.
  int spatial_rank;
  std::array<int64_t, 3> input, output, kernel, strides, dilations, pads_begin, pads_end;
  Finish finish;
  /// For ConvTranspose, whose weights are [channels, kernel..., filters / groups]. The window is then that of
  /// a convolution that would make x's shape from y's.
  bool is_transposed = false;
  /// Whether the last axis of x, the weights and y comes second instead, as in ONNX.
  bool is_channels_first = false;

  auto operator<=>(const ConvProblem&) const = default;
};

/// `count` products of x [rows, depth] by weights [depth, columns], all row-major and with elements. y is
/// dense. Sums are kept in float32.
struct ProductProblem {
  Type type;
  bool allows_tf32;
  int64_t count;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  /// The elements between one matrix and the next. Zero repeats one.
  int64_t x_stride;
  int64_t weights_stride;
  Finish finish;
  /// As in ConvProblem.
  bool searches = false;
  /// Whether the weights lie as [columns, depth] instead.
  bool has_transposed_weights = false;

  auto operator<=>(const ProductProblem&) const = default;
};

/// A way to solve one problem. Any number of threads may use it, each with its own stream.
class Routine {
 public:
  static constexpr size_t kWorkspaceAlignment = 256;

  /// On the device, and aligned to 16 bytes at least.
  struct Arguments {
    const void* x;
    const void* weights;
    const void* bias;
    const void* addend;
    void* y;
    void* workspace;
  };

  virtual ~Routine() = default;
  virtual size_t workspace_bytes() const = 0;
  /// Whether the library offers it only for want of anything better.
  virtual bool is_last_resort() const = 0;
  /// A library may still refuse here, which throws.
  virtual void enqueue(Stream& stream, const Arguments& arguments) const = 0;
};

/// The most promising comes first.
using Routines = std::vector<std::shared_ptr<const Routine>>;

struct GpuFeatures {
  std::string name;
  /// 86 for compute capability 8.6.
  int capability = 0;
  /// For one block.
  int most_shared_bytes = 0;
  /// NVIDIA's streaming multiprocessors.
  int processors = 0;

  /// In its tensor cores. Every GPU can convert to and from that type.
  bool has_bfloat16() const { return capability >= 80; }
  bool has_tf32() const { return capability >= 80; }
  bool has_asynchronous_copies() const { return capability >= 80; }
};

/// Which of a library's ways to solve a problem may be taken.
struct RoutineLimits {
  size_t most_workspace;
  /// How many of the most promising have failed.
  size_t passed_over = 0;
};

/// One GPU. The streams that it is given are its own.
class Backend : public Device {
 public:
  virtual GpuFeatures features() const = 0;
  virtual void launch(Stream& stream, const Job& job, const LaunchShape& shape) = 0;
  /// Null if the library has no way within the limits.
  virtual std::shared_ptr<const Routine> prepare(const ConvProblem& problem, RoutineLimits limits) = 0;
  virtual std::shared_ptr<const Routine> prepare(const ProductProblem& problem, RoutineLimits limits) = 0;
  /// The seconds that each takes. They are infinite for one that fails, and for all if memory is short.
  virtual std::vector<double> time(const Routines& candidates, const ConvProblem& problem) = 0;
};

/// Changes with every change to this file, to runtime/device/device.h or to the jobs.
inline constexpr int kBackendVersion = 5;

/// The library's one function, `extern "C"` and named kEntryName. It gives the same Backend for the same
/// device every time. If the device cannot be used or the version is another, it gives null and a sentence
/// that says why and what would help.
using BackendEntry = Backend* (*)(int version, int device, std::string* obstacle);
inline constexpr const char* kEntryName = "sardonyx_open_backend";

}  // namespace sardonyx::gpu
