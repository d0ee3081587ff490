// A loss is a pure function of a tile's rows, which gives their slopes. All are maximised.
#pragma once

#include "learn/gradient.h"

namespace pgcore {

// A number for each sample. The lanes that follow the last sample are zero.
struct LossRows {
  TileRow log_prob;
  TileRow old_log_prob;  // when the action was taken
  TileRow advantage;
  TileRow entropy;
  TileRow value;
  TileRow target;  // the value's
};

// The derivatives of each sample's term.
struct Slopes {
  TileRow log_prob;
  TileRow entropy;
  TileRow value;
};

struct Loss {
  // What it costs something to provide. A loss must write the slopes that it declares.
  struct Uses {
    bool policy = false;   // `advantage`; gives the slope by log_prob
    bool ratio = false;    // `log_prob` and `old_log_prob`
    bool entropy = false;  // `entropy`; gives its slope
    bool value = false;    // `value` and `target`; gives the slope by value
    bool target = false;   // `target` alone
  };

  Uses uses;
  std::function<void(size_t count, const LossRows& rows, Slopes& slopes, LossSums& sums)> slopes;
};

XSIMD_INLINE Vec log_ratio(const TileRow& now, const TileRow& old, size_t s) {
  constexpr float kMaxLogRatio = 20;
  return clamp(load(&now[s]) - load(&old[s]), -kMaxLogRatio, kMaxLogRatio);
}

// Schulman's estimate of KL(old || new) from one sample, which is never negative.
XSIMD_INLINE Vec kl_estimate(Vec ratio, Vec log_of_ratio) { return ratio - 1.0F - log_of_ratio; }

}  // namespace pgcore
