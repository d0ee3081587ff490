// min(r * advantage, clamp(r, 1 - clip, 1 + clip) * advantage) + entropy_coef * H, where r is the
// probability ratio: PPO's objective (Schulman et al., 2017).
#pragma once

#include "learn/losses/loss.h"

namespace pgcore {

inline Loss clipped_loss(float clip, float entropy_coef) {
  return {{.policy = true, .ratio = true, .entropy = entropy_coef != 0},
          [=](size_t count, const LossRows& rows, Slopes& slopes, LossSums& sums) {
            Vec kl(0.0F);
            Vec clipped(0.0F);
            for (size_t s = 0; s < count; s += kLanes) {
              const Vec change = log_ratio(rows.log_prob, rows.old_log_prob, s);
              const Vec ratio = xsimd::exp(change);
              const Vec advantage = load(&rows.advantage[s]);
              const Mask outside = xsimd::abs(ratio - 1.0F) > Vec(clip);
              const Mask gaining = (ratio - 1.0F) * advantage > Vec(0.0F);
              store(&slopes.log_prob[s], where(outside & gaining, Vec(0.0F), ratio * advantage));
              store(&slopes.entropy[s], Vec(entropy_coef));
              kl += kl_estimate(ratio, change);
              clipped += where(outside, Vec(1.0F), Vec(0.0F));
            }
            sums.add(LossSums::kKl, kl);
            sums.add(LossSums::kClipped, clipped);
          }};
}

}  // namespace pgcore
