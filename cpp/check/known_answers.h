// Users compile against their own xsimd, for CPUs that we have never run on.
#pragma once

#include <string>
#include <vector>

namespace pgcore {

// Compares every vector operation and kernel that the core uses with scalar code, lane by lane,
// and names those that differ. A new one must be added here.
std::vector<std::string> wrong_answers();

}  // namespace pgcore
