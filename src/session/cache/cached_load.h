#pragma once

#include <memory>

#include "base/function_ref.h"
#include "graph/model.h"
#include "sardonyx/session.h"

namespace sardonyx {

class LoadedModel;
class Loans;
class WeightJournal;

/// The two halves of loading. Both are given null if there is no cache, and may be called twice if there is.
struct LoadSteps {
  FunctionRef<Model(Loans*)> read;
  FunctionRef<std::shared_ptr<LoadedModel>(Model, const std::shared_ptr<WeightJournal>&)> prepare;
};

/// Uses the cache of prepared weights that the options or the environment name, if any. Whatever is wrong
/// with the cache costs only time, and a warning.
std::shared_ptr<LoadedModel> load_through_cache(const SessionOptions& options, const LoadSteps& steps);

}  // namespace sardonyx
