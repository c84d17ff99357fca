#include "c_api/status.h"

#include "c_api/table.h"

namespace sardonyx::c_api {
namespace {

OrtStatus* out_of_memory() {
  // Short enough to lie inside the string.
  static OrtStatus status{static_cast<int>(ErrorCode::kFail), "Out of memory."};
  return &status;
}

}  // namespace

OrtStatus* make_status(ErrorCode code, const char* message) noexcept {
  try {
    return new OrtStatus{static_cast<int>(code), message ? message : ""};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

OrtStatus* current_status() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return make_status(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& error) {
    return make_status(ErrorCode::kRuntime, error.what());
  } catch (...) {
    return make_status(ErrorCode::kFail, "An unknown exception was thrown.");
  }
}

void release_status(OrtStatus* status) {
  if (status != out_of_memory()) delete status;
}

void refuse(const std::string& message) { throw Error(ErrorCode::kInvalidArgument, message); }

void add_status_functions(Table& table) {
  table.add_plain("CreateStatus", [](int code, const char* message) {
    return make_status(static_cast<ErrorCode>(code), message);
  });
  table.add_plain("GetErrorCode", [](const OrtStatus& status) { return status.code; });
  table.add_plain("GetErrorMessage",
                  [](const OrtStatus* status) { return status ? status->message.c_str() : ""; });
  table.add_plain("ReleaseStatus", [](OrtStatus* status) { release_status(status); });
}

}  // namespace sardonyx::c_api
