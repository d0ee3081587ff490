#include "learn/returns.h"

namespace pgcore {
namespace {

// One step of the recurrence, for a vector of lanes. `later` is G_{t+1}.
XSIMD_INLINE Vec back_up(const Transitions& data, const ReturnRule& rule, size_t at, float lambda,
                         Vec later) {
  const IntVec flags = load(data.flags + at);
  Vec cut(0.0F);
  Vec future = lambda * later;
  if (data.next_values != nullptr) {
    if (lambda != 1) future += (1 - lambda) * load(data.next_values + at);
    const Mask truncated = has_bits(flags, kTruncated) & ~has_bits(flags, kTerminated);
    if (xsimd::any(truncated)) cut = where(truncated, load(data.final_values + at), cut);
  }
  future = where(has_bits(flags, kDone | kSkipped), cut, future);
  const Vec reward = (load(data.rewards + at) - rule.reward_offset) * rule.reward_scale;
  return xsimd::fma(Vec(rule.gamma), future, reward);
}

// Runs the recurrence down from step `end` to `begin` for up to kTile lanes, and stores the
// returns of the steps below `keep`.
XSIMD_INLINE void sweep(const Transitions& data, const ReturnRule& rule, float lambda, size_t first,
                        size_t begin, size_t keep, size_t end, float* returns) {
  const size_t width = std::min(kTile, data.lanes - first);
  std::array<Vec, kTile / kLanes> later;
  later.fill(Vec(0.0F));
  for (size_t t = end; t-- > begin;) {
    const float weight = t + 1 == end ? 0 : lambda;
    for (size_t lane = 0; lane < width; lane += kLanes) {
      const size_t at = t * data.lanes + first + lane;
      Vec& value = later[lane / kLanes];
      value = back_up(data, rule, at, weight, value);
      if (t < keep) store_first(returns + at, value, width - lane);
    }
  }
}

}  // namespace

void compute_returns(const Transitions data, const ReturnRule rule, float* returns,
                     const std::function<void(size_t)>& poll) {
  const size_t n = rule.n_steps == 0 ? data.steps : std::min(rule.n_steps, data.steps);
  const size_t tail = data.steps - n;  // from here on, every return reaches the last step
  const float lambda = rule.n_steps == 0 ? rule.lambda : 1;
  for (size_t first = 0; first < data.lanes; first += kTile) {
    sweep(data, rule, lambda, first, tail, data.steps, data.steps, returns);
    for (size_t t = 0; t < tail; ++t) {
      sweep(data, rule, lambda, first, t, t + 1, t + n, returns);
      poll(n * kTile);
    }
  }
}

}  // namespace pgcore
