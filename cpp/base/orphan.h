// Worker processes must not outlive the process that they work for.
#pragma once

namespace pgcore {

// Kills this process, and the group if it leads one, once `parent` is no longer its parent. A
// thread of the core watches, so this works while an extension hangs with Python's lock held.
void end_with_parent(int parent);

}  // namespace pgcore
