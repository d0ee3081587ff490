#include "base/orphan.h"

#ifndef _WIN32
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>
#endif

namespace pgcore {

void end_with_parent([[maybe_unused]] int parent) {
#ifndef _WIN32
  std::thread([parent] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    kill(getpgrp() == getpid() ? 0 : getpid(), SIGKILL);
  }).detach();
#endif
}

}  // namespace pgcore
