#pragma once

#include "sardonyx/session.h"

struct OrtSession {
  sardonyx::Session session;
};
