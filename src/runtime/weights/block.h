#pragma once

#include <memory>
#include <string_view>

namespace sardonyx {

/// Prepared weights, which never change.
struct WeightBlock {
  WeightBlock() = default;
  WeightBlock(std::shared_ptr<const void> start, size_t size)
      : memory(std::move(start)), bytes(static_cast<const char*>(memory.get()), size) {}

  std::shared_ptr<const void> memory;
  std::string_view bytes;
};

}  // namespace sardonyx
