#include "base/result_memory.h"

#include <utility>

namespace sardonyx {
namespace {

thread_local ResultMemory* innermost_results = nullptr;

}  // namespace

ResultMemory::ResultMemory(Source source) : source_(source), outer_(std::exchange(innermost_results, this)) {}

ResultMemory::~ResultMemory() { innermost_results = outer_; }

Tensor ResultMemory::take(DType dtype, Shape shape) {
  if (innermost_results) return innermost_results->source_(dtype, std::move(shape));
  return {dtype, std::move(shape)};
}

}  // namespace sardonyx
