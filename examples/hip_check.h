// Ends the program, naming the line, when a HIP call fails.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

#define HIP_CHECK(call)                                                                                      \
  if (hipError_t status = (call); status != hipSuccess) {                                                    \
    std::fprintf(stderr, "%s failed at %s:%d: %s\n", #call, __FILE__, __LINE__, hipGetErrorString(status)); \
    std::exit(1);                                                                                            \
  }
