#pragma once

#include "graph/model.h"
#include "sardonyx/model_source.h"

namespace sardonyx {

class Loans;

Model read_model(const ModelSource& source, const ExternalDataSource& external = {}, Loans* loans = nullptr);

}  // namespace sardonyx
