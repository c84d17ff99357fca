#pragma once

#include <cstdint>
#include <memory>

namespace sardonyx::cpu {

/// Uninitialised floats that copies share.
std::shared_ptr<float> allocate_floats(int64_t count);

/// Lays a model's packed weights end to end, so that small ones get huge pages too, and prefetching past the
/// end of one reaches the next.
class WeightMemory {
 public:
  /// As allocate_floats(), but the memory is freed only together with its neighbours.
  std::shared_ptr<float> take(int64_t count);

 private:
  std::shared_ptr<float> slab_;
  int64_t used_ = 0;
  int64_t total_ = 0;
};

}  // namespace sardonyx::cpu
