// Ends the program, naming the line, when a HIP call fails.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

inline void hip_check(hipError_t status, const char* file, int line) {
  if (status == hipSuccess) return;
  std::fprintf(stderr, "%s:%d: %s\n", file, line, hipGetErrorString(status));
  std::exit(1);
}

#define HIP_CHECK(call) hip_check((call), __FILE__, __LINE__)
