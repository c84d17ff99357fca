#include "quantizer/tuning/sparing.h"

#include <algorithm>
#include <cmath>

namespace sardonyx::quantizer::tuning {
namespace {

/// What promotions may cost together, unless the bound needs more.
constexpr double kMostCost = 0.1;
/// With less than this of what quantising saves, the result would not deserve the name.
constexpr double kLeastKeptShare = 0.25;
/// An estimate is aimed a little below the bound, which saves trials.
constexpr double kAim = 0.95;

}  // namespace

Sparing::Sparing(std::vector<Promotion> promotions) : promotions_(std::move(promotions)) {
  const auto worth = [](const Promotion& each) { return each.cost > 0 ? each.gain / each.cost : INFINITY; };
  std::ranges::stable_sort(promotions_, std::greater(), worth);
  // One that is too costly stays for the bound to ask for, and smaller ones go ahead of it.
  double cost = 0;
  for (auto next = promotions_.begin(); next != promotions_.end() && taken_ + 1 < promotions_.size();
       ++next) {
    const double saved_share = 1 - std::sqrt(std::max(1 - next->gain / remaining_gain(), 0.0));
    if (next->cost > 0 && (!(saved_share >= next->cost) || cost + next->cost > kMostCost)) continue;
    cost += std::max(next->cost, 0.0);
    std::rotate(promotions_.begin() + static_cast<ptrdiff_t>(taken_++), next, next + 1);
  }
  repaying_ = taken_;
}

double Sparing::remaining_gain() const {
  double sum = 0;
  for (size_t i = taken_; i < promotions_.size(); ++i) sum += promotions_[i].gain;
  return sum;
}

bool Sparing::tighten(double error, double bound) {
  double cost = 0;
  for (const Promotion& each : promotions_) cost += std::max(each.cost, 0.0);
  // The place from which on the promotions have the share of that which must be left.
  size_t limit = promotions_.size();
  for (double kept = 0; limit > 0 && kept < kLeastKeptShare * cost;)
    kept += std::max(promotions_[--limit].cost, 0.0);
  if (taken_ >= limit || limit == promotions_.size()) return false;
  // An error of the size of the result itself says no more of how far off the model is.
  const double ratio = kAim * bound / std::min(error, std::max(1.0, 2 * bound));
  const double wanted = remaining_gain() * ratio * ratio;
  do ++taken_;
  while (taken_ < limit && remaining_gain() >= wanted);
  return true;
}

}  // namespace sardonyx::quantizer::tuning
