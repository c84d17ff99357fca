#include "binding/gil.h"

#include <unistd.h>

namespace sardonyx::python {
namespace {

/// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which
/// would abort the process. The thread waits for the exit instead, as it does from 3.14 on.
template <class Body>
void or_wait_for_exit(const Body& body) {
  try {
    body();
  } catch (...) {
    while (true) pause();
  }
}

void release(void* object) {
  // Once the shutdown has begun the GIL cannot be taken, and the exit frees the memory anyway.
  if (!Py_IsInitialized()) return;
  or_wait_for_exit([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(static_cast<PyObject*>(object));
    PyGILState_Release(state);
  });
}

}  // namespace

void take_gil(PyThreadState* thread) {
  or_wait_for_exit([&] { PyEval_RestoreThread(thread); });
}

void handle_signals() {
#ifdef __linux__
  // Only the main thread handles signals, so no other need wait for the GIL.
  if (gettid() != getpid()) return;
#endif
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

std::shared_ptr<void> keep_alive(nanobind::object object) { return {object.release().ptr(), release}; }

void call_with_gil(const std::shared_ptr<void>& function) {
  if (!Py_IsInitialized()) return;
  or_wait_for_exit([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    auto* callable = static_cast<PyObject*>(function.get());
    PyObject* result = PyObject_CallNoArgs(callable);
    if (!result) PyErr_WriteUnraisable(callable);
    Py_XDECREF(result);
    PyGILState_Release(state);
  });
}

}  // namespace sardonyx::python
