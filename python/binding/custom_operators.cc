#include "binding/custom_operators.h"

#include <dlfcn.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/convert.h"
#include "binding/gil.h"

namespace sardonyx::python {
namespace {

/// Our C library is opened only when it is needed. Linking it would hide ONNX Runtime's from the process.
void add_libraries(nb::handle c_library, nb::handle paths, SessionOptions& options) {
  void* opened = dlopen(to_path(c_library).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = opened ? dlsym(opened, "SardonyxReadOperatorLibraries") : nullptr;
  if (!entry)
    throw Error(ErrorCode::kFail, std::string("Sardonyx's C library cannot be loaded: ") + dlerror());
  std::vector<std::string> files;
  for (const nb::handle path : paths) files.push_back(to_path(path));
  reinterpret_cast<void (*)(const std::vector<std::string>&, SessionOptions&)>(entry)(files, options);
}

/// Python may keep or change what it is given, and what it gives.
Value private_copy(const Value& value) {
  if (value.is_tensor()) return value.tensor().clone();
  if (value.kind() != Value::Kind::kSequence) return value;
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(private_copy(item));
  return Value::sequence(std::move(items));
}

nb::object attribute_to_python(const AttributeValue& attribute) {
  return std::visit(
      []<class T>(const T& content) -> nb::object {
        if constexpr (std::is_same_v<T, Tensor>) {
          return to_python(content.clone());
        } else if constexpr (std::is_same_v<T, std::string>) {
          return to_text(content);
        } else {
          return nb::cast(content);
        }
      },
      attribute);
}

nb::dict attributes_of(const CustomNode& node) {
  nb::dict attributes;
  for (const auto& [name, value] : node.attributes) attributes[to_text(name)] = attribute_to_python(value);
  return attributes;
}

nb::object shape_to_python(const CustomShape& shape) {
  if (!shape) return nb::none();
  nb::list lengths;
  for (const auto& [length, name] : *shape) length ? lengths.append(*length) : lengths.append(to_text(name));
  return lengths;
}

/// `rule` is a sardonyx._session.custom_operators.Function.shapes_for, which checks what the user's gives.
std::vector<CustomShape> call_rule(nb::handle rule, const CustomNode& node) {
  nb::list inputs;
  for (const Port& input : node.inputs) {
    if (!input.name.empty() && !input.type.content && !input.type.shape) return {};
    inputs.append(shape_to_python(input.type.shape));
  }
  std::vector<CustomShape> shapes;
  for (const nb::handle given : rule(inputs, attributes_of(node))) {
    CustomShape& shape = shapes.emplace_back();
    if (given.is_none()) continue;
    shape.emplace();
    for (const nb::handle length : given) {
      shape->push_back(nb::isinstance<nb::str>(length) ? Dimension{.name = nb::cast<std::string>(length)}
                                                       : Dimension{.length = nb::cast<int64_t>(length)});
    }
  }
  return shapes;
}

std::vector<Value> call_function(nb::handle function, const CustomNode& node, const CustomCall& call) {
  nb::list inputs;
  for (const Value& input : call.inputs) inputs.append(to_python(private_copy(input)));
  const nb::object result = function(*inputs, **attributes_of(node));
  std::vector<Value> outputs;
  for (const nb::handle output :
       nb::isinstance<nb::tuple>(result) ? nb::borrow<nb::tuple>(result) : nb::make_tuple(result))
    outputs.push_back(output.is_none() ? Value() : private_copy(ValueReader::hold(output).value));
  return outputs;
}

CustomOperator python_operator(nb::handle given) {
  std::vector<DType> stated;
  for (const nb::handle type : given.attr("output_types")) stated.push_back(to_dtype(type));
  const auto make_kernel = [stated, function = keep_alive(given.attr("function")),
                            rule = keep_alive(given.attr("shapes_for"))](const CustomNode& node) {
    const bool has_tensor = !node.inputs.empty() && !node.inputs[0].type.content;
    const DType first = has_tensor ? node.inputs[0].type.dtype : DType::kUndefined;
    const auto run = [function, node](const CustomCall& call) {
      const nb::gil_scoped_acquire gil;
      return call_function(static_cast<PyObject*>(function.get()), node, call);
    };
    const nb::gil_scoped_acquire gil;
    return CustomKernel{stated.empty() ? std::vector(node.outputs.size(), first) : stated, run,
                        call_rule(static_cast<PyObject*>(rule.get()), node)};
  };
  return {nb::cast<std::string>(given.attr("domain")), nb::cast<std::string>(given.attr("op_type")),
          make_kernel};
}

}  // namespace

void add_custom_operators(nb::handle given, SessionOptions& options) {
  if (const nb::object paths = given.attr("libraries"); nb::len(paths) > 0)
    add_libraries(given.attr("c_library"), paths, options);
  for (const nb::handle each : given.attr("functions"))
    options.custom_operators.push_back(python_operator(each));
}

void bind_custom_operators(nb::module_& module) {
  module.def("check_custom_operators", [](nb::handle given) {
    SessionOptions options;
    add_custom_operators(given, options);
  });
}

}  // namespace sardonyx::python
