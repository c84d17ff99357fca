#include <filesystem>

#include "base/error.h"
#include "sardonyx/session.h"
#include "sardonyx/tools/optimizer.h"
#include "sardonyx/tools/staged_model.h"

namespace sardonyx {

void save_optimized_model(const ModelSource& source, const SessionOptions& options, const std::string& path) {
  if (std::filesystem::path(path).extension() == ".ort")
    fail(ErrorCode::kNotImplemented, "Sardonyx saves only ONNX files, and '{}' asks for the ORT format.",
         path);
  const bool simplifies = options.optimization != OptimizationLevel::kNone;
  OptimizerOptions settings{.external_data = options.external_data,
                            .initializers = options.initializers,
                            .dimensions = options.dimension_overrides,
                            .denotations = options.denotation_overrides,
                            .keeps_inputs = true,
                            .fixed_point = true,
                            .infer_shapes = simplifies};
  for (const PassInfo& pass : optimizer_passes()) {
    if (simplifies && pass.is_simplification) settings.passes.push_back(pass.name);
  }
  StagedModel staged(path);
  staged.write(OptimizedModel(source, settings));
  staged.commit();
}

}  // namespace sardonyx
