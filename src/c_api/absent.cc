// The absent functions that cannot say so, because they return no status.
#include "c_api/table.h"
#include "c_api/types.h"

struct OrtCompileApi;
struct OrtModelEditorApi;

namespace sardonyx::c_api {
namespace {

using SideTable = std::array<AnyFunction, 64>;

OrtStatus* refuse_compiling() {
  return make_status(ErrorCode::kNotImplemented, "Sardonyx does not implement OrtCompileApi.");
}

OrtStatus* refuse_editing() {
  return make_status(ErrorCode::kNotImplemented, "Sardonyx does not implement OrtModelEditorApi.");
}

void release_nothing() {}

SideTable side_table(AnyFunction first, OrtStatus* (*others)()) {
  SideTable table;
  table.fill(reinterpret_cast<AnyFunction>(others));
  table.front() = first;
  return table;
}

/// The C++ header's Session::GetInputs and GetOutputs need one function of this table.
SideTable editor_table() {
  constexpr size_t kCreateValueInfo = 5;
  const auto create = [](Text name, const OrtTypeInfo& type, OrtValueInfo*& out) {
    out = new OrtValueInfo{name, type};
  };
  using Create = CFunction<std::remove_const_t<decltype(create)>>;
  Create::name = "CreateValueInfo";
  SideTable table = side_table(reinterpret_cast<AnyFunction>(refuse_editing), refuse_editing);
  table[kCreateValueInfo] = reinterpret_cast<AnyFunction>(&Create::with_status);
  return table;
}

}  // namespace

void add_absent_functions(Table& table) {
  // Some bindings read these two tables when they start.
  table.add_plain("GetCompileApi", [] {
    static const SideTable functions = side_table(release_nothing, refuse_compiling);
    return reinterpret_cast<const OrtCompileApi*>(functions.data());
  });
  table.add_plain("GetModelEditorApi", [] {
    static const SideTable functions = editor_table();
    return reinterpret_cast<const OrtModelEditorApi*>(functions.data());
  });
  // Null is how a reduced build of ONNX Runtime says that it lacks one of these.
  table.add_inert(
      {"GetTrainingApi", "GetEpApi", "GetInteropApi", "GetModelPackageApi", "GetExperimentalFunction"});
  // Nothing can make the objects that these take.
  table.add_inert({"ReleaseCANNProviderOptions", "ReleaseDnnlProviderOptions", "ReleaseROCMProviderOptions",
                   "ReleaseLoraAdapter", "ReleaseNode", "ReleaseGraph", "ReleaseModel",
                   "ReleaseExternalInitializerInfo", "ExternalInitializerInfo_GetFilePath",
                   "ExternalInitializerInfo_GetFileOffset", "ExternalInitializerInfo_GetByteSize",
                   "SyncStream_GetHandle", "ReleaseSyncStream", "RunOptionsSetSyncStream",
                   "ReleaseDeviceEpIncompatibilityDetails"});
}

}  // namespace sardonyx::c_api
