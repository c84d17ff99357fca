#pragma once

#include "c_api/values.h"
#include "sardonyx/config.h"
#include "sardonyx/custom_operator.h"
#include "sardonyx/environment.h"

// What the code of a custom operator sees.

struct OrtLogger {
  sardonyx::Logger logger;
};

struct OrtKernelInfo {
  sardonyx::CustomNode node;
  /// As CustomNode::constants, in the callers' form.
  std::vector<OrtValue> constants;
  OrtLogger logger;
  sardonyx::Config config;
  /// Those on which the built-in operators run that the session's custom ones call.
  sardonyx::Environment threads;
  /// The first opset that the operator is defined at.
  int since_version = 1;
};

struct OrtKernelContext {
  const OrtKernelInfo& info;
  const sardonyx::CustomCall& call;
  const std::vector<sardonyx::DType>& output_types;
  std::vector<OrtValue> inputs;
  /// Each is empty until the kernel asks for it.
  std::vector<OrtValue> outputs;
};
