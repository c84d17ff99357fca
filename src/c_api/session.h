#pragma once

#include "c_api/pending_runs.h"
#include "sardonyx/session.h"

struct OrtSession {
  sardonyx::Session session;
  sardonyx::c_api::PendingRuns pending;
};
