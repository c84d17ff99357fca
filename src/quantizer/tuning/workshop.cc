#include "quantizer/tuning/workshop.h"

#include "quantizer/float_model.h"
#include "session/loaded_model.h"
#include "session/thread_count.h"

namespace sardonyx::quantizer::tuning {

Workshop::Workshop(const TuningOptions& given)
    : options(given), pool_(thread_count(given.threads)), environment_({.threads = given.threads}) {}

Session Workshop::load(const Model& model) const {
  Model copy = clone_model(model);
  for (const Scope& scope : scopes_of(copy.graph)) {
    // Loading binds the file's nodes again, and reports those that it cannot run.
    for (Node& node : scope.graph.nodes()) {
      if (node.domain != kInternalDomain) node.op = nullptr;
      node.is_sealed = false;
    }
  }
  return LoadedModel::load(std::move(copy), {.environment = environment_, .shares_threads = true});
}

void Workshop::tell(std::string_view stage, size_t done, size_t total) const {
  if (options.progress) options.progress(stage, static_cast<int64_t>(done), static_cast<int64_t>(total));
}

}  // namespace sardonyx::quantizer::tuning
