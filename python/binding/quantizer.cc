#include "binding/quantizer.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/gil.h"
#include "binding/run.h"
#include "sardonyx/tools/quantizer.h"

namespace sardonyx::python {
namespace {

/// Copies the fields of the dataclasses in sardonyx.quantization._settings, which have the same names.
class Fields {
 public:
  explicit Fields(nb::handle source) : source_(source) {}

  template <class T>
  const Fields& read(const char* name, T& target) const {
    target = nb::cast<T>(source_.attr(name));
    return *this;
  }

 private:
  nb::handle source_;
};

CodingOverride to_override(nb::handle source) {
  CodingOverride given;
  if (!source.attr("dtype").is_none()) given.dtype = to_dtype(source.attr("dtype"));
  Fields(source)
      .read("is_symmetric", given.is_symmetric)
      .read("is_reduced", given.is_reduced)
      .read("least", given.least)
      .read("greatest", given.greatest)
      .read("scale", given.scale)
      .read("zero_point", given.zero_point)
      .read("axis", given.axis);
  return given;
}

QuantizerOptions to_quantizer_options(nb::handle source) {
  QuantizerOptions options{.weight_type = to_dtype(source.attr("weight_type")),
                           .activation_type = to_dtype(source.attr("activation_type"))};
  for (const auto [name, given] : nb::cast<nb::dict>(source.attr("overrides")))
    options.overrides[nb::cast<std::string>(name)] = to_override(given);
  Fields(source)
      .read("nodes", options.nodes)
      .read("has_symmetric_weights", options.has_symmetric_weights)
      .read("has_symmetric_activations", options.has_symmetric_activations)
      .read("is_per_channel", options.is_per_channel)
      .read("is_reduced", options.is_reduced)
      .read("least_width", options.least_width)
      .read("needs_constant_weights", options.needs_constant_weights)
      .read("uses_integer_operators", options.uses_integer_operators)
      .read("rounds_moved_values", options.rounds_moved_values)
      .read("float_results", options.float_results)
      .read("channel_axes", options.channel_axes)
      .read("codes_bias", options.codes_bias)
      .read("makes_room_for_bias", options.makes_room_for_bias)
      .read("dedicates_pairs", options.dedicates_pairs)
      .read("keeps_float_constants", options.keeps_float_constants)
      .read("keeps_idle_clamps", options.keeps_idle_clamps)
      .read("uses_contributed_operators", options.uses_contributed_operators);
  return options;
}

BlockOptions to_block_options(nb::handle source) {
  BlockOptions options;
  Fields(source)
      .read("bits", options.bits)
      .read("block_size", options.block_size)
      .read("is_symmetric", options.is_symmetric)
      .read("is_searched", options.is_searched)
      .read("table_axis", options.table_axis)
      .read("accuracy_level", options.accuracy_level)
      .read("is_decoded_apart", options.is_decoded_apart)
      .read("codes_suffix", options.codes_suffix)
      .read("scales_suffix", options.scales_suffix)
      .read("zero_points_suffix", options.zero_points_suffix)
      .read("node_suffix", options.node_suffix);
  return options;
}

void bind_quantizable_model(nb::module_& module) {
  using Names = std::set<std::string>;
  nb::class_<QuantizableModel>(module, "QuantizableModel")
      .def("__init__",
           [](QuantizableModel* self, nb::handle model, nb::handle constants) {
             const ModelSource source = to_model_source(model);
             const std::map<std::string, Tensor> tensors = to_tensors(constants);
             new (self) QuantizableModel(without_gil([&] { return QuantizableModel(source, tensors); }));
           })
      .def("nodes",
           [](const QuantizableModel& model) {
             nb::list nodes;
             for (const NodeSummary& node : model.nodes()) {
               nodes.append(nb::make_tuple(to_text(node.key), to_text(node.name), to_text(node.op_type),
                                           to_text(node.weights), node.is_in_subgraph));
             }
             return nodes;
           })
      .def("quantized_node", [](const QuantizableModel& model) { return to_text(model.quantized_node()); })
      .def("has_external_data", &QuantizableModel::has_external_data)
      .def("values_around", &QuantizableModel::values_around)
      .def("values_to_round",
           [](const QuantizableModel& model, nb::handle options) {
             return model.values_to_round(to_quantizer_options(options));
           })
      .def("quantize_dynamic",
           [](const QuantizableModel& model, nb::handle given) {
             const QuantizerOptions options = to_quantizer_options(given);
             return without_gil([&] { return model.quantize_dynamic(options); });
           })
      .def("quantize_static",
           [](const QuantizableModel& model, nb::handle given, const ValueRanges& ranges) {
             const QuantizerOptions options = to_quantizer_options(given);
             return without_gil([&] { return model.quantize_static(options, ranges); });
           })
      .def("quantize_weights",
           [](const QuantizableModel& model, const nb::dict& given) {
             std::map<std::string, BlockOptions> layers;
             for (const auto [key, options] : given)
               layers[nb::cast<std::string>(key)] = to_block_options(options);
             return without_gil([&] { return model.quantize_weights(layers); });
           })
      .def(
          "to_float16",
          [](const QuantizableModel& model, const Names& kept_nodes, const std::optional<Names>& kept_ports) {
            return without_gil([&] { return model.to_float16({kept_nodes, kept_ports}); });
          },
          nb::arg(), nb::arg().none());
}

}  // namespace

void bind_quantizer(nb::module_& module) {
  bind_quantizable_model(module);
  nb::class_<Calibrator>(module, "Calibrator")
      .def("__init__",
           [](Calibrator* self, const QuantizableModel& model, const std::vector<std::string>& values,
              bool keeps_histograms) {
             new (self) Calibrator(without_gil([&] { return Calibrator(model, values, keeps_histograms); }));
           })
      .def("add",
           [](Calibrator& calibrator, nb::handle feeds) {
             ValueReader reader;
             const std::vector<Value> inputs = read_feeds(calibrator.session(), feeds, reader);
             const RunOptions options = read_options(nb::none());
             without_gil([&] { calibrator.add(inputs, options); });
           })
      .def("extremes", &Calibrator::extremes)
      .def("take_mean_extremes", &Calibrator::take_mean_extremes)
      .def("percentile_ranges", &Calibrator::percentile_ranges)
      .def("entropy_ranges", &Calibrator::entropy_ranges);
}

}  // namespace sardonyx::python
