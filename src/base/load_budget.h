#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace sardonyx {

/// While it exists, bounds the tensors and packed weights that its thread allocates and still holds. A few
/// bytes of a file can describe any amount of them. One made within another joins the outer one.
class LoadBudget {
 public:
  explicit LoadBudget(uint64_t weight_bytes);
  LoadBudget(const LoadBudget&) = delete;
  LoadBudget& operator=(const LoadBudget&) = delete;
  ~LoadBudget();

  /// Widens the thread's budget, if it has one, for more weights that really are stored.
  static void add_weights(uint64_t bytes);
  /// Throws if the thread's budget lacks the bytes. They are held until the result, which may be null, ends.
  static std::shared_ptr<void> hold(size_t bytes);

 private:
  uint64_t weight_bytes_;
  /// Blocks may outlive the budget, and end on any thread.
  std::shared_ptr<std::atomic<uint64_t>> held_;
};

}  // namespace sardonyx
