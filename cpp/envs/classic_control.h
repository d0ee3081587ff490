// The vectorised built-in environments, by Gymnasium id.
#pragma once

#include "envs/env.h"

namespace pgcore {

std::unique_ptr<Env> make_classic_control(const std::string& id, Blocks blocks);

}  // namespace pgcore
