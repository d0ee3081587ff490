// advantage * log pi + entropy_coef * H, whose gradient is the score-function estimator
// (Williams, 1992).
#pragma once

#include "learn/losses/loss.h"

namespace pgcore {

inline Loss score_loss(float entropy_coef) {
  return {{.policy = true, .entropy = entropy_coef != 0},
          [=](size_t count, const LossRows& rows, Slopes& slopes, LossSums& /*sums*/) {
            for (size_t s = 0; s < count; s += kLanes) {
              store(&slopes.log_prob[s], load(&rows.advantage[s]));
              store(&slopes.entropy[s], Vec(entropy_coef));
            }
          }};
}

}  // namespace pgcore
