#pragma once

#include "sardonyx/session.h"

struct OrtCustomOpDomain;

struct OrtSessionOptions {
  sardonyx::SessionOptions options;
  /// In place of the environment's, if there is one.
  sardonyx::LogSink log_sink;
  /// They belong to the caller, who may still add operators to them.
  std::vector<const OrtCustomOpDomain*> domains;
  /// Another thread may set it, so it is used through std::atomic_ref.
  mutable bool is_cancelled = false;
  /// These two are only kept.
  int execution_mode = 0;
  bool has_memory_pattern = true;
};

namespace sardonyx::c_api {

/// Throws at once if the provider cannot be used, since callers try one provider after another.
void append_provider(OrtSessionOptions& options, const ProviderChoice& choice);

}  // namespace sardonyx::c_api
