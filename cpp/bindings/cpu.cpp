// A module of its own, built for the oldest CPUs, that says which builds this one can run.
#include <pybind11/pybind11.h>

#include <xsimd/config/xsimd_cpuid.hpp>

PYBIND11_MODULE(_cpu, module) {
  const auto cpu = xsimd::available_architectures();
  const bool v2 = cpu.sse4_2 != 0;
  const bool v3 = v2 && cpu.fma3_avx2 != 0;
  module.attr("v2") = v2;
  module.attr("v3") = v3;
  module.attr("v4") = v3 && cpu.avx512bw != 0 && cpu.avx512cd != 0 && cpu.avx512dq != 0;
  module.attr("neon") = cpu.neon64 != 0;
}
