#include "ops/random/generator.h"

#include <atomic>
#include <cmath>
#include <mutex>

#include "base/error.h"
#include "sardonyx/seed.h"

namespace sardonyx {
namespace {

std::atomic<int64_t> process_seed = 0;
std::atomic<uint64_t> set_seed_calls = 0;

/// A whole number stands for itself, and a fraction is mixed in so that it is not lost.
uint32_t seed_bits(double seed) {
  require(std::isfinite(seed), "the seed must be finite, but it is {}", seed);
  const auto fixed_point = static_cast<uint64_t>(std::fmod(std::fabs(seed), 0x1p32) * 0x1p32);
  const auto bits = static_cast<uint32_t>(fixed_point >> 32 ^ fixed_point);
  return seed < 0 ? ~bits : bits;
}

}  // namespace

void set_seed(int64_t seed) {
  process_seed = seed;
  ++set_seed_calls;
}

Generator::Generator(const Node& node, std::optional<double> seed, Restart restart)
    : name_(format_text("{} {}", node.name, node.output() ? node.output()->name : "")),
      restarts_(!seed && restart == Restart::kOnSetSeed),
      engine_(seed ? seed_bits(*seed) : std::random_device{}()) {
  if (!seed) follow_process_seed();
}

Tensor Generator::uniform(const Shape& shape) const {
  Tensor result(DType::kFloat64, shape);
  const std::scoped_lock lock(mutex_);
  if (restarts_) follow_process_seed();
  for (double& value : result.values<double>()) value = next();
  return result;
}

// Marsaglia's polar method.
Tensor Generator::normal(const Shape& shape) const {
  Tensor result(DType::kFloat64, shape);
  auto* out = result.data<double>();
  const std::scoped_lock lock(mutex_);
  if (restarts_) follow_process_seed();
  for (int64_t i = 0; i < result.size();) {
    const double x = 2 * next() - 1;
    const double y = 2 * next() - 1;
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    out[i++] = y * factor;
    if (i < result.size()) out[i++] = x * factor;
  }
  return result;
}

void Generator::follow_process_seed() const {
  const uint64_t calls = set_seed_calls;
  if (calls == seen_calls_) return;
  seen_calls_ = calls;
  const std::string key = format_text("{} {}", process_seed.load(), name_);
  // Whether char has a sign differs between platforms.
  const std::vector<uint8_t> bytes(key.begin(), key.end());
  std::seed_seq sequence(bytes.begin(), bytes.end());
  engine_.seed(sequence);
}

double Generator::next() const {
  const uint64_t high = engine_() >> 5;
  const uint64_t low = engine_() >> 6;
  return static_cast<double>(high << 26 | low) * 0x1p-53;
}

}  // namespace sardonyx
