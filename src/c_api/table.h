#pragma once

#include <array>
#include <initializer_list>
#include <string_view>
#include <typeinfo>

#include "c_api/arguments.h"

namespace sardonyx::c_api {

using AnyFunction = void (*)();

/// ONNX Runtime's OrtApi: an array of C functions, in which each has a fixed position.
class Table {
 public:
  /// That of version 32.
  static constexpr size_t kSize = 429;

  /// The library's table.
  static const Table& get();

  /// `Body` is a lambda as arguments.h describes. What it throws becomes the function's status.
  template <class Body>
  void add(const char* name, Body /*body*/) {
    CFunction<Body>::name = name;
    set(name, &CFunction<Body>::with_status);
  }
  /// For a function that returns the lambda's own result.
  template <class Body>
  void add_plain(const char* name, Body /*body*/) {
    CFunction<Body>::name = name;
    set(name, &CFunction<Body>::plain);
  }
  template <class T>
  void add_release(const char* name) {
    add_plain(name, [](T* object) { delete object; });
  }
  /// For absent functions that return no status. They give zero or null.
  void add_inert(std::initializer_list<const char*> names);

  const AnyFunction* functions() const { return functions_.data(); }
  static std::string_view name(size_t slot);
  /// That of an absent function has no parameters, since it reads none.
  const std::type_info& signature(size_t slot) const { return *signatures_.at(slot); }

 private:
  /// Every function is absent: it returns ORT_NOT_IMPLEMENTED, with its name.
  Table();

  template <class Function>
  void set(const char* name, Function* function) {
    set(name, reinterpret_cast<AnyFunction>(function), typeid(Function));
  }
  void set(std::string_view name, AnyFunction function, const std::type_info& signature);

  std::array<AnyFunction, kSize> functions_;
  std::array<const std::type_info*, kSize> signatures_;
};

/// What OrtGetApiBase gives: the functions that lead to the table, and to the release's number.
const void* api_base();

void add_absent_functions(Table& table);
void add_attribute_functions(Table& table);
void add_binding_functions(Table& table);
void add_environment_functions(Table& table);
void add_invoking_functions(Table& table);
void add_kernel_functions(Table& table);
void add_key_value_functions(Table& table);
void add_memory_functions(Table& table);
void add_metadata_functions(Table& table);
void add_operator_functions(Table& table);
void add_option_functions(Table& table);
void add_provider_functions(Table& table);
void add_run_functions(Table& table);
void add_sequence_functions(Table& table);
void add_session_functions(Table& table);
void add_shape_functions(Table& table);
void add_status_functions(Table& table);
void add_string_functions(Table& table);
void add_type_functions(Table& table);
void add_value_functions(Table& table);

}  // namespace sardonyx::c_api
