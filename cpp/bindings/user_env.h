// What the bindings of compiled and MuJoCo environments share.
#pragma once

#include "bindings/bindings.h"
#include "envs/compiled.h"

namespace pgcore {

// A block size of 0 asks for the usual cut.
inline Blocks cut(size_t num_envs, size_t block_size) {
  return block_size == 0 ? Blocks::for_threads(num_envs) : Blocks{num_envs, block_size};
}

// Environments whose steps may be slow, and which may report numbers.
struct UserEnv {
  size_t num_envs = 0;
  size_t block_size = 0;
  std::string name;
  Spaces spaces;
  bool masked = false;
  size_t reported = 0;
  bool reports_always = false;
  std::uint32_t cost = 0;

  [[nodiscard]] EnvTraits traits() const {
    return {.name = name,
            .spaces = spaces,
            .masked = masked,
            .cost = cost,
            .reported = reported,
            .reports_always = reports_always,
            .batch_block = cut(num_envs, block_size).size};
  }

  template <class Dynamics>
  [[nodiscard]] std::unique_ptr<Env> with(Dynamics dynamics) const {
    const Blocks usual = cut(num_envs, block_size);
    return std::make_unique<ScalarEnv<Dynamics>>(
        traits(), block_size == 0 ? usual.for_cost(cost) : usual, std::move(dynamics));
  }
};

}  // namespace pgcore
