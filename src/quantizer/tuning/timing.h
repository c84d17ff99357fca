#pragma once

#include <vector>

#include "quantizer/tuning/units.h"
#include "quantizer/tuning/workshop.h"

// Timing a float model beside its quantised form. They take turns, and the least times count.
namespace sardonyx::quantizer::tuning {

struct Times {
  double before = 0;
  double after = 0;
};

/// In seconds for one run.
Times time_runs(const Session& before, const Session& after, const Sample& sample);

struct UnitTimes {
  /// Those of the steps in which each unit's layers run.
  std::vector<Times> units;
  Times whole;
};

UnitTimes time_units(const Session& before, const Session& after, const std::vector<Unit>& units,
                     const Sample& sample);

}  // namespace sardonyx::quantizer::tuning
