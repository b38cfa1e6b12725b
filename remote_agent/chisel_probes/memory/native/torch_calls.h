// What the tracer offers to the PyTorch hook, which is compiled apart, once for each version of PyTorch.
#pragma once
#include <stdint.h>

#pragma GCC visibility push(default)
extern "C" {
void chisel_enter(const void* token, const char* name);
void chisel_leave(const void* token);
void chisel_tensor_made(uint64_t address, uint64_t size, int device);
void chisel_tensor_freed(uint64_t address);
void chisel_tensor_seen(uint64_t address, bool is_argument, const char* dtype, const int64_t* sizes, int rank);
}
#pragma GCC visibility pop
