#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "graph/model.h"
#include "sardonyx/model_source.h"

// Reading a ModelProto. The result owns all its memory, its nodes are sorted, and none is bound yet. The main
// graph's inputs start with their declared types as their facts.
namespace sardonyx {

class Loans;

/// With `faults`, what is wrong with a graph's structure is listed there rather than thrown.
Model read_model_file(const std::string& path, std::vector<std::string>* faults = nullptr,
                      const ExternalDataSource& external = {}, Loans* loans = nullptr);
Model read_model_bytes(std::span<const std::byte> bytes, const ExternalDataSource& external = {},
                       Loans* loans = nullptr);

}  // namespace sardonyx
