// Custom operators of the C API, as the engine's own.
#include "c_api/custom/operators.h"

#include <dlfcn.h>

#include <algorithm>

#include "c_api/custom/kernels.h"
#include "c_api/custom/shapes.h"
#include "c_api/packing.h"
#include "c_api/table.h"
#include "c_api/types.h"

struct OrtApi;

/// Callers fill this in, so its layout is fixed. Theirs ends where its version did, or goes on with hints.
struct OrtCustomOp {
  uint32_t version;
  void* (*create)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*);
  const char* (*name)(const OrtCustomOp*);
  const char* (*provider)(const OrtCustomOp*);
  int (*input_type)(const OrtCustomOp*, size_t);
  size_t (*input_count)(const OrtCustomOp*);
  int (*output_type)(const OrtCustomOp*, size_t);
  size_t (*output_count)(const OrtCustomOp*);
  void (*compute)(void*, OrtKernelContext*);
  void (*destroy)(void*);
  // From version 8.
  int (*input_presence)(const OrtCustomOp*, size_t);
  int (*output_presence)(const OrtCustomOp*, size_t);
  int (*input_memory)(const OrtCustomOp*, size_t);
  // From version 14, for a last input or output that repeats.
  int (*least_inputs)(const OrtCustomOp*);
  int (*inputs_are_alike)(const OrtCustomOp*);
  int (*least_outputs)(const OrtCustomOp*);
  int (*outputs_are_alike)(const OrtCustomOp*);
  // From version 16.
  OrtStatus* (*create_with_status)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  OrtStatus* (*compute_with_status)(void*, OrtKernelContext*);
  // From version 17.
  OrtStatus* (*infer_shapes)(const OrtCustomOp*, OrtShapeInferContext*);
  int (*first_opset)(const OrtCustomOp*);
  int (*last_opset)(const OrtCustomOp*);
};

struct OrtCustomOpDomain {
  std::string name;
  std::vector<const OrtCustomOp*> operators;
};

namespace sardonyx::c_api {
namespace {

enum class Presence : uint8_t { kRequired, kOptional, kRepeated };

struct Formal {
  /// kUndefined takes any type.
  DType dtype;
  Presence presence;
};

std::vector<Formal> formals_of(const OrtCustomOp& op, bool are_inputs) {
  std::vector<Formal> formals((are_inputs ? op.input_count : op.output_count)(&op));
  const auto presence = op.version < 8 ? nullptr : are_inputs ? op.input_presence : op.output_presence;
  for (size_t i = 0; i < formals.size(); ++i) {
    const int type = (are_inputs ? op.input_type : op.output_type)(&op, i);
    formals[i] = {type == 0 ? DType::kUndefined : dtype_of(type),
                  static_cast<Presence>(presence ? presence(&op, i) : 0)};
  }
  return formals;
}

/// Null if the operator has none at this position.
const Formal* formal_at(const std::vector<Formal>& formals, size_t index) {
  if (index < formals.size()) return &formals[index];
  return !formals.empty() && formals.back().presence == Presence::kRepeated ? &formals.back() : nullptr;
}

/// Why a kernel cannot be given the node, or nothing if it can. Kernels rely on all this without checking.
std::string misfit(const OrtCustomOp& op, const CustomNode& node) {
  if (op.version >= 17 && op.first_opset && op.last_opset &&
      (node.opset < op.first_opset(&op) || node.opset > op.last_opset(&op)))
    return "it is not defined at opset " + std::to_string(node.opset);
  for (const bool are_inputs : {true, false}) {
    const std::vector<Port>& ports = are_inputs ? node.inputs : node.outputs;
    const std::vector<Formal> formals = formals_of(op, are_inputs);
    const auto least = op.version < 14 ? nullptr : are_inputs ? op.least_inputs : op.least_outputs;
    const bool repeats = formal_at(formals, formals.size()) != nullptr;
    const size_t needed =
        repeats ? formals.size() - 1 + (least ? std::max(least(&op), 0) : 1) : formals.size();
    for (size_t i = 0; i < std::max(ports.size(), needed); ++i) {
      const std::string which = (are_inputs ? "input " : "output ") + std::to_string(i);
      const Formal* formal = formal_at(formals, i);
      if (!formal) return "it has no " + which;
      if (i >= ports.size() || ports[i].name.empty()) {
        if (formal->presence != Presence::kOptional) return which + " is required";
      } else if (const ValueType& type = ports[i].type; are_inputs && formal->dtype != DType::kUndefined &&
                                                        (type.content || type.dtype != formal->dtype)) {
        return which + " must be " + to_string(formal->dtype);
      }
    }
  }
  return "";
}

/// An output that may have any type has the one that the file states, or that the operator infers, or else
/// that of the first input that may.
std::vector<DType> output_types_of(const OrtCustomOp& op, const CustomNode& node,
                                   std::span<const ValueType> inferred) {
  const std::vector<Formal> inputs = formals_of(op, true), outputs = formals_of(op, false);
  DType open = DType::kUndefined;
  for (size_t i = 0; i < node.inputs.size() && open == DType::kUndefined; ++i) {
    if (formal_at(inputs, i)->dtype == DType::kUndefined) open = node.inputs[i].type.dtype;
  }
  std::vector<DType> types;
  for (const Port& output : node.outputs) {
    DType dtype = formal_at(outputs, types.size())->dtype;
    if (dtype == DType::kUndefined) dtype = output.type.dtype;
    if (dtype == DType::kUndefined) dtype = inferred[types.size()].dtype;
    types.push_back(dtype == DType::kUndefined ? open : dtype);
  }
  return types;
}

void throw_if_failed(OrtStatus* status) {
  if (!status) return;
  const Error error(static_cast<ErrorCode>(status->code), status->message);
  release_status(status);
  throw error;
}

/// The older functions of an operator can fail only by throwing. As an Error, the failure gets the node's
/// name.
void call_operator(const std::function<OrtStatus*()>& function) {
  OrtStatus* status = nullptr;
  try {
    status = function();
  } catch (const std::exception&) {
    status = current_status();
  }
  throw_if_failed(status);
}

/// A function that fails costs only the shapes. It may insist on lengths that only a run can show to be
/// equal.
std::vector<ValueType> ask_for_types(const OrtCustomOp& op, const OrtKernelInfo& info) {
  return inferred_types(info.node, [&](OrtShapeInferContext& context) {
    if (op.version < 17 || !op.infer_shapes) return false;
    try {
      call_operator([&] { return op.infer_shapes(&op, &context); });
      return true;
    } catch (const Error& error) {
      info.logger.logger.write(Severity::kInfo, info.node.op_type + " gave no shapes: " + error.what());
      return false;
    }
  });
}

OrtValue callers_value(const Value& value) {
  OrtValue callers{from_engine(value)};
  if (value.kind() == Value::Kind::kSequence)
    callers.item_type =
        std::make_shared<ValueType>(value.items().empty() ? ValueType{} : type_of(value.items().front()));
  return callers;
}

class Kernel {
 public:
  Kernel(const OrtCustomOp& op, OrtKernelInfo info, std::vector<DType> output_types)
      : op_(op), info_(std::move(info)), output_types_(std::move(output_types)) {
    if (op.version >= 17 && op.first_opset) info_.since_version = op.first_opset(&op);
    for (const Value& constant : info_.node.constants) info_.constants.push_back(callers_value(constant));
    for (size_t i = 0; i < output_types_.size(); ++i) info_.node.outputs[i].type.dtype = output_types_[i];
    const auto* api = reinterpret_cast<const OrtApi*>(Table::get().functions());
    call_operator([&]() -> OrtStatus* {
      if (has_statuses() && op_.create_with_status) return op_.create_with_status(&op_, api, &info_, &state_);
      state_ = op_.create(&op_, api, &info_);
      return nullptr;
    });
  }
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() { op_.destroy(state_); }

  std::vector<Value> run(const CustomCall& call) const {
    OrtKernelContext context{info_, call, output_types_, {}, std::vector<OrtValue>(output_types_.size())};
    for (const Value& input : call.inputs) context.inputs.push_back(callers_value(input));
    call_operator([&]() -> OrtStatus* {
      if (has_statuses()) return op_.compute_with_status(state_, &context);
      op_.compute(state_, &context);
      return nullptr;
    });
    std::vector<Value> outputs;
    for (const OrtValue& output : context.outputs) outputs.push_back(to_engine(output.value));
    return outputs;
  }

 private:
  bool has_statuses() const { return op_.version >= 16 && op_.compute_with_status; }

  const OrtCustomOp& op_;
  OrtKernelInfo info_;
  std::vector<DType> output_types_;
  void* state_ = nullptr;
};

CustomKernel kernel_of(const OrtCustomOp& op, const OrtKernelInfo& info) {
  const std::vector<ValueType> inferred = ask_for_types(op, info);
  CustomKernel made{.output_types = output_types_of(op, info.node, inferred)};
  const auto kernel = std::make_shared<const Kernel>(op, info, made.output_types);
  made.run = [kernel](const CustomCall& call) { return kernel->run(call); };
  for (const ValueType& type : inferred) made.output_shapes.push_back(type.shape);
  return made;
}

/// Several operators may have one name, each for other types or opsets.
CustomKernel choose_kernel(const std::vector<const OrtCustomOp*>& overloads, const OrtKernelInfo& info) {
  std::string problems;
  for (const OrtCustomOp* op : overloads) {
    const std::string problem = misfit(*op, info.node);
    if (problem.empty()) return kernel_of(*op, info);
    problems += (problems.empty() ? "" : ", or ") + problem;
  }
  throw Error(ErrorCode::kInvalidGraph, "the custom operator does not fit: " + problems);
}

void call_registration(void* library, const std::string& name, OrtSessionOptions& options) {
  const auto registration =
      reinterpret_cast<OrtStatus* (*)(OrtSessionOptions*, const void*)>(dlsym(library, name.c_str()));
  if (!registration) throw Error(ErrorCode::kFail, "The function " + name + " cannot be found.");
  call_operator([&] { return registration(&options, api_base()); });
}

}  // namespace

void* register_library(OrtSessionOptions& options, const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    throw Error(ErrorCode::kFail,
                std::string("A library of custom operators cannot be loaded: ") + dlerror());
  call_registration(library, "RegisterCustomOps", options);
  return library;
}

void add_operators(std::span<const OrtCustomOpDomain* const> domains, SessionOptions& options) {
  if (domains.empty()) return;
  std::map<std::pair<std::string, std::string>, std::vector<const OrtCustomOp*>> by_name;
  for (const OrtCustomOpDomain* domain : domains) {
    for (const OrtCustomOp* op : domain->operators) {
      const char* provider = op->provider ? op->provider(op) : nullptr;
      if (!provider || provider == std::string_view("CPUExecutionProvider"))
        by_name[{domain->name, op->name(op)}].push_back(op);
    }
  }
  const Environment environment = options.environment.value_or(Environment({.threads = 1}));
  const OrtKernelInfo shared{
      .logger = {environment.logger(options.log_severity, options.log_id)},
      .config = options.config,
      .threads = options.shares_threads ? environment : Environment({.threads = options.threads})};
  for (const auto& entry : by_name) {
    const auto make_kernel = [overloads = entry.second, shared](const CustomNode& node) {
      OrtKernelInfo info = shared;
      info.node = node;
      return choose_kernel(overloads, info);
    };
    options.custom_operators.push_back({entry.first.first, entry.first.second, make_kernel});
  }
}

void add_operator_functions(Table& table) {
  table.add("CreateCustomOpDomain",
            [](Text name, OrtCustomOpDomain*& out) { out = new OrtCustomOpDomain{name}; });
  table.add_release<OrtCustomOpDomain>("ReleaseCustomOpDomain");
  table.add("CustomOpDomain_Add",
            [](OrtCustomOpDomain& domain, const OrtCustomOp& op) { domain.operators.push_back(&op); });
  table.add("AddCustomOpDomain", [](OrtSessionOptions& options, OrtCustomOpDomain& domain) {
    options.domains.push_back(&domain);
  });
  table.add("RegisterCustomOpsLibrary", [](OrtSessionOptions& options, Text path, void*& library) {
    library = register_library(options, path);
  });
  table.add("RegisterCustomOpsLibrary_V2",
            [](OrtSessionOptions& options, Text path) { register_library(options, path); });
  table.add("RegisterCustomOpsUsingFunction",
            [](OrtSessionOptions& options, Text name) { call_registration(RTLD_DEFAULT, name, options); });
}

}  // namespace sardonyx::c_api
