#pragma once

// The whole public API.
#include "sardonyx/device.h"
#include "sardonyx/dtype.h"
#include "sardonyx/error.h"
#include "sardonyx/image_decoder.h"
#include "sardonyx/model_info.h"
#include "sardonyx/optimization_level.h"
#include "sardonyx/providers.h"
#include "sardonyx/seed.h"
#include "sardonyx/session.h"
#include "sardonyx/tensor.h"
#include "sardonyx/tensor_file.h"
#include "sardonyx/value.h"
