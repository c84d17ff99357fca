#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <memory>
#include <optional>
#include <type_traits>

// Leaving and taking the GIL, in ways that are safe while the interpreter shuts down.
namespace sardonyx::python {

void take_gil(PyThreadState* thread);

template <class Body>
auto without_gil(const Body& body) {
  if constexpr (std::is_void_v<decltype(body())>) {
    without_gil([&] {
      body();
      return true;
    });
  } else {
    std::optional<decltype(body())> result;
    std::exception_ptr error;
    PyThreadState* thread = PyEval_SaveThread();
    try {
      result = body();
    } catch (...) {
      error = std::current_exception();
    }
    take_gil(thread);
    if (error) std::rethrow_exception(error);
    return std::move(result).value();
  }
}

/// Runs the handlers of signals that have come, and throws what they raise. The caller lacks the GIL.
void handle_signals();

/// An owner for a tensor. Any thread may drop it, with or without the GIL.
std::shared_ptr<void> keep_alive(nanobind::object object);

/// Calls a function that keep_alive() holds, from any thread. Does nothing once the shutdown has begun.
void call_with_gil(const std::shared_ptr<void>& function);

}  // namespace sardonyx::python
