#include "ops/random/generator.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>

#include "base/blocked_loop.h"
#include "base/error.h"
#include "sardonyx/environment.h"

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

/// Marsaglia's polar method, which makes two values of each point that falls within the unit circle.
void fill_normal(Twister& engine, double* values, int64_t pairs) {
  constexpr int64_t kMostPairs = Generator::kBlock / 2;
  // NOLINTBEGIN(*-member-init): they are written before they are read.
  std::array<double, kMostPairs> squares;
  std::array<double, kMostPairs> logarithms;
  std::array<double, kMostPairs> factors;
  // NOLINTEND(*-member-init)
  for (int64_t kept = 0; kept < pairs;) {
    // No more points are drawn than could all be needed, since the next run goes on from here.
    engine.fill({values + 2 * kept, values + 2 * pairs});
    for (int64_t point = kept; point < pairs; ++point) {
      const double x = 2 * values[2 * point] - 1;
      const double y = 2 * values[2 * point + 1] - 1;
      const double square = x * x + y * y;
      values[2 * kept] = y;
      values[2 * kept + 1] = x;
      squares[kept] = square;
      // A branch would be guessed wrongly for every fifth point.
      kept += int{square < 1} & int{square > 0};
    }
  }
  for (int64_t i = 0; i < pairs; ++i) logarithms[i] = std::log(squares[i]);
  generate_blocked(factors.data(), pairs,
                   [&](int64_t i) { return std::sqrt(-2 * logarithms[i] / squares[i]); });
  for (int64_t i = 0; i < pairs; ++i) {
    values[2 * i] *= factors[i];
    values[2 * i + 1] *= factors[i];
  }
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

void Generator::draw(Distribution distribution, int64_t count, BlockReader read) const {
  std::array<double, kBlock> block;  // NOLINT(*-member-init): written before it is read.
  const std::scoped_lock lock(mutex_);
  if (restarts_) follow_process_seed();
  for (int64_t first = 0; first < count; first += kBlock) {
    const std::span<double> values = std::span(block).first(std::min(kBlock, count - first));
    if (distribution == Distribution::kNormal) {
      fill_normal(engine_, block.data(), (std::ssize(values) + 1) / 2);
    } else {
      engine_.fill(values);
    }
    read(first, values);
  }
}

void Generator::follow_process_seed() const {
  const uint64_t calls = set_seed_calls;
  if (calls == seen_calls_) return;
  seen_calls_ = calls;
  const std::string key = format_text("{} {}", process_seed.load(), name_);
  // Whether char has a sign differs between platforms.
  const std::vector<uint8_t> bytes(key.begin(), key.end());
  std::seed_seq sequence(bytes.begin(), bytes.end());
  engine_ = Twister(sequence);
}

}  // namespace sardonyx
