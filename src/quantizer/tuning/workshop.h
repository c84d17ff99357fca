#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/platform/thread_pool.h"
#include "graph/model.h"
#include "sardonyx/session.h"
#include "sardonyx/tools/tuned_quantizer.h"

namespace sardonyx::quantizer::tuning {

using Sample = TuningSample;
using Samples = std::span<const Sample>;

/// What all parts of the work share: the options, the threads, and the way to tell of progress.
class Workshop {
 public:
  explicit Workshop(const TuningOptions& given);

  const TuningOptions& options;

  ThreadPool& pool() { return pool_; }
  /// All these sessions share their threads, so that the idle ones of one do not slow another.
  Session load(const Model& model) const;
  void tell(std::string_view stage, size_t done, size_t total) const;

 private:
  ThreadPool pool_;
  Environment environment_;
};

}  // namespace sardonyx::quantizer::tuning
