#pragma once

#include "graph/model.h"
#include "sardonyx/model_source.h"

namespace sardonyx {

Model read_model(const ModelSource& source, const ExternalDataSource& external = {});

}  // namespace sardonyx
