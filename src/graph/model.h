#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Domain to version. The standard domain is "".
using Opsets = std::map<std::string, int>;

/// A model-local function. The inputs and outputs of its body have no types.
struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  Opsets opsets;
  std::vector<std::string> attribute_names;
  Attributes attribute_defaults;
  Graph body;
  std::string extra_fields;
};

struct Model {
  int64_t ir_version = 0;
  Opsets opsets;
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  int64_t model_version = 0;
  std::string doc_string;
  std::string graph_doc_string;
  std::vector<std::pair<std::string, std::string>> metadata;
  Graph graph;
  std::vector<Function> functions;
  /// The files from which external data was read, relative to the model's folder.
  std::set<std::string> external_files;
  /// That folder, if the model has one.
  std::string folder;
  std::string extra_fields;
};

}  // namespace sardonyx
