// A module for LD_AUDIT, which gives a program our library whenever it loads one of ONNX Runtime's. Unlike
// LD_PRELOAD, it also catches a library that is opened by its path, and it keeps the engine out of the
// processes that have no use for it. It must not need the C++ runtime, which would be loaded twice.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "sardonyx/export.h"

namespace {

char library_path[PATH_MAX];
char engine_path[PATH_MAX];

const char* file_name(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash ? slash + 1 : path;
}

bool skip(const char*& text, const char* prefix) {
  const size_t length = std::strlen(prefix);
  if (std::strncmp(text, prefix, length) != 0) return false;
  text += length;
  return true;
}

/// "libonnxruntime.so", with or without "lib", a version, and the hash that a repaired wheel adds.
bool is_runtime(const char* path) {
  const char* rest = file_name(path);
  skip(rest, "lib");
  if (!skip(rest, "onnxruntime")) return false;
  if (skip(rest, "-")) rest += std::strspn(rest, "0123456789abcdef");
  return skip(rest, ".so") && rest[std::strspn(rest, ".0123456789")] == '\0';
}

bool place_beside(const char* own, const char* name, char (&path)[PATH_MAX]) {
  return std::snprintf(path, PATH_MAX, "%.*s%s", static_cast<int>(file_name(own) - own), own, name) <
         PATH_MAX;
}

}  // namespace

extern "C" SARDONYX_API unsigned la_version(unsigned version) {
  Dl_info own{};
  const bool is_ready = dladdr(library_path, &own) &&
                        place_beside(own.dli_fname, "libonnxruntime.so.1", library_path) &&
                        place_beside(own.dli_fname, "../libsardonyx.so", engine_path);
  return is_ready ? version : 0;
}

extern "C" SARDONYX_API char* la_objsearch(const char* name, uintptr_t* requester, unsigned /*stage*/) {
  // A bare name is left until the loader tries it in a folder. The library then stays known by that name,
  // under which the program's symbol versions are checked.
  if (std::strchr(name, '/') && is_runtime(name)) return library_path;
  // But the loader then believes it to lie in that folder, and would look for the engine there.
  const bool is_for_ours = is_runtime(reinterpret_cast<const link_map*>(*requester)->l_name);
  if (is_for_ours && std::strcmp(name, "libsardonyx.so") == 0 && access(engine_path, F_OK) == 0)
    return engine_path;
  return const_cast<char*>(name);
}
