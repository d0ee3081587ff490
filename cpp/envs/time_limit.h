// The one place where a time limit is applied.
#pragma once

#include "envs/env.h"

namespace pgcore {

// Gives each lane the flags that are known before its step: kSkipped if it is not `active`, and
// kTruncated if the step takes its episode to `limit`, where 0 is none.
XSIMD_INLINE void announce_step(size_t lanes, const std::int32_t* active, const std::int32_t* age,
                                std::int32_t limit, std::int32_t* flags) {
  const IntVec last((limit > 0 ? limit : INT32_MAX) - 1);
  for (size_t lane = 0; lane < lanes; lane += kLanes) {
    const IntVec ending = xsimd::select(load(age + lane) >= last, IntVec(kTruncated), IntVec(0));
    store(flags + lane, where(has_bits(load(active + lane), ~0), ending, IntVec(kSkipped)));
  }
}

}  // namespace pgcore
