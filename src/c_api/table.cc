#include "c_api/table.h"

#include <algorithm>
#include <cstdint>

namespace sardonyx::c_api {
namespace {

constexpr std::string_view kSlotNames[] = {
#include "c_api/slot_names.inc"
};
static_assert(std::size(kSlotNames) == Table::kSize);

[[gnu::noinline]] OrtStatus* report_absence(size_t slot) try {
  throw Error(ErrorCode::kNotImplemented,
              "Sardonyx does not implement " + std::string(Table::name(slot)) + ".");
} catch (...) {
  return current_status();
}

// The caller removes the arguments in every calling convention of Linux, so these two can ignore them.
template <size_t kSlot>
OrtStatus* absent_function() {
  return report_absence(kSlot);
}

uintptr_t inert_function() { return 0; }

template <size_t... kSlots>
std::array<AnyFunction, Table::kSize> absent_functions(std::index_sequence<kSlots...> /*slots*/) {
  return {reinterpret_cast<AnyFunction>(&absent_function<kSlots>)...};
}

constexpr uint32_t kApiVersion = 32;

struct ApiBase {
  const AnyFunction* (*table_for)(uint32_t version);
  const char* (*release)();
};

// Bindings compare the release with the one that they were made for, so it is ONNX Runtime's.
constexpr ApiBase kApiBase{[](uint32_t version) {
                             return version >= 1 && version <= kApiVersion ? Table::get().functions()
                                                                           : nullptr;
                           },
                           [] { return "1.32.0"; }};

}  // namespace

const void* api_base() { return &kApiBase; }

void refuse_null(const char* function, size_t position) {
  refuse("Argument " + std::to_string(position + 1) + " of " + function + " is null.");
}

Table::Table() : functions_(absent_functions(std::make_index_sequence<kSize>{})) {
  signatures_.fill(&typeid(OrtStatus * ()));
}

const Table& Table::get() {
  static const Table filled = [] {
    Table table;
    for (const auto add :
         {add_absent_functions,   add_attribute_functions, add_binding_functions,   add_environment_functions,
          add_invoking_functions, add_kernel_functions,    add_key_value_functions, add_memory_functions,
          add_metadata_functions, add_operator_functions,  add_option_functions,    add_provider_functions,
          add_run_functions,      add_sequence_functions,  add_session_functions,   add_shape_functions,
          add_status_functions,   add_string_functions,    add_type_functions,      add_value_functions})
      add(table);
    return table;
  }();
  return filled;
}

std::string_view Table::name(size_t slot) { return kSlotNames[slot]; }

void Table::add_inert(std::initializer_list<const char*> names) {
  for (const char* each : names) set(each, &inert_function);
}

void Table::set(std::string_view name, AnyFunction function, const std::type_info& signature) {
  const size_t slot = std::ranges::find(kSlotNames, name) - kSlotNames;
  if (slot == std::size(kSlotNames)) throw std::logic_error("OrtApi has no slot " + std::string(name));
  functions_[slot] = function;
  signatures_[slot] = &signature;
}

}  // namespace sardonyx::c_api
