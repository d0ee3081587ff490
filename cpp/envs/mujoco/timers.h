// MuJoCo's Python package has every stage of a step read the clock, for a profile that nothing
// here shows. That is a quarter of a small model's time, so it is paused while pgcore steps.
#pragma once

#include <atomic>
#include <mutex>

namespace pgcore::mujoco {

class Timers {
 public:
  using Clock = double (*)();

  // The clock is replaced and not removed, because another thread may be about to call it.
  static void pause(Clock* callback) {
    const std::scoped_lock lock(mutex_);
    if (pauses_++ == 0) paused_ = std::atomic_ref(*callback).exchange(stopped);
  }

  static void resume(Clock* callback) {
    const std::scoped_lock lock(mutex_);
    Clock ours = stopped;
    if (--pauses_ == 0) std::atomic_ref(*callback).compare_exchange_strong(ours, paused_);
  }

 private:
  static double stopped() { return 0; }

  static inline std::mutex mutex_;
  static inline int pauses_ = 0;
  static inline Clock paused_ = nullptr;
};

}  // namespace pgcore::mujoco
