#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

// Which layers to leave in higher precision. The errors of different layers are taken to be independent, so
// their squares add up.
namespace sardonyx::quantizer::tuning {

/// Giving one unit more bits.
struct Promotion {
  size_t unit;
  /// 8, or 32 for floats.
  int bits;
  /// The squared error that it removes.
  double gain;
  /// The share by which the model gets larger or slower.
  double cost;
  int64_t added_bytes;
  std::optional<double> added_seconds;
};

/// All promotions, in the order of their gain for their cost. The first few are taken.
class Sparing {
 public:
  /// Takes those that repay: each must lower the error by a greater share than it costs.
  explicit Sparing(std::vector<Promotion> promotions);

  const std::vector<Promotion>& promotions() const { return promotions_; }
  size_t repaying() const { return repaying_; }
  size_t taken() const { return taken_; }

  /// Takes as many more as should bring an error that was just measured within the bound. Returns false if
  /// too little would stay quantised.
  bool tighten(double error, double bound);

 private:
  double remaining_gain() const;

  std::vector<Promotion> promotions_;
  size_t repaying_ = 0;
  size_t taken_ = 0;
};

}  // namespace sardonyx::quantizer::tuning
