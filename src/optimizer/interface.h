#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

// Changing what a main graph takes and gives. Those that return a bool tell whether they changed anything.
namespace sardonyx {

/// Fixes the lengths of these names wherever the file states them. Returns the names that no input has.
std::vector<std::string> fix_dimensions(Graph& graph, const std::map<std::string, int64_t>& dimensions);

/// Throws for a name that no input has, and for a shape that contradicts the file's.
void fix_input_shapes(Graph& graph, const std::map<std::string, Shape>& shapes);

/// To input_0, input_1 and output_0 and so on. Inputs with a default value keep their names.
bool number_inputs_and_outputs(Graph& graph);

/// Makes int64 inputs int32, and casts them back inside.
bool narrow_integer_inputs(Graph& graph, int opset);

/// Keeps what depends on no input, with the values that the rest needs from it as its outputs.
bool keep_constant_part(Graph& graph);
/// Keeps that rest, with those values as further inputs.
bool keep_variable_part(Graph& graph);

/// Exporters leave the lengths that they traced, which the checker may see to be wrong once shapes are
/// folded.
void correct_stale_shapes(Graph& graph);

/// Makes the file state what inference found. Outputs keep their stated shapes, unless `refines_outputs`.
void state_inferred_types(Graph& graph, bool refines_outputs);

}  // namespace sardonyx
