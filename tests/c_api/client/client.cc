#include "client.h"

#include <dlfcn.h>

#include <iostream>

int main(int argc, char** argv) {
  void* library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (!library) {
    std::cerr << "usage: client LIBRARY (shared | beyond)\n";
    return 2;
  }
  const OrtApiBase* base = reinterpret_cast<const OrtApiBase* (*)()>(dlsym(library, "OrtGetApiBase"))();
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  Ort::ThreadingOptions threading;
  threading.SetGlobalIntraOpNumThreads(2).SetGlobalInterOpNumThreads(1).SetGlobalSpinControl(0);
  Ort::Env env(threading, ORT_LOGGING_LEVEL_FATAL, "client");
  env.DisableTelemetryEvents();
  the_environment = &env;
  if (argv[2] == std::string("beyond")) {
    observe_beyond();
    observe_tools_beyond();
    return 0;
  }
  observe("versions", [&] {
    return words(base->GetVersionString(), base->GetApi(1) == base->GetApi(32), base->GetApi(33) == nullptr);
  });
  observe_values();
  observe_sessions();
  observe_runs();
  observe_operators();
  observe_tools();
}
