// Tells the tracer of PyTorch's operators and tensors. Unlike a dispatch mode, it changes no choice of kernel.
#include <ATen/record_function.h>
#include <pthread.h>
#ifdef WITH_ALLOCATOR
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <atomic>

#include "torch_calls.h"

namespace {

using Locate = void (*)();
std::atomic<Locate> locate{nullptr};  // a Python function; null while the hook is off
thread_local int depth = 0;

struct Call : at::ObserverContext {
    bool is_operator = false;
};

void show(const c10::IValue& value, bool is_argument) {
    if (value.isList()) {
        for (const c10::IValue& item : value.toListRef()) show(item, is_argument);
    }
    if (!value.isTensor()) return;
    const at::TensorBase& tensor = value.toTensor();
    // Others, such as the fake tensors of torch.compile, have no memory or no plain sizes.
    if (!tensor.defined() || !tensor.is_cuda() || !tensor.has_storage() || tensor.is_nested() ||
        tensor.key_set().has(c10::DispatchKey::Python) || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
        return;
    try {
        auto address = reinterpret_cast<uint64_t>(tensor.storage().data());
        chisel_tensor_seen(address, is_argument, c10::toString(tensor.scalar_type()), tensor.sizes().data(), tensor.dim());
    } catch (const c10::Error&) {  // a wrapper of functorch's, whose storage is out of reach
    }
}

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& function) {
    Locate python = locate;
    if (!python || function.isAsync()) return nullptr;
    auto call = std::make_unique<Call>();
    call->is_operator = function.scope() != at::RecordScope::USER_SCOPE;
    if (call->is_operator && depth++ == 0) python();
    chisel_enter(call.get(), function.name());
    if (function.scope() == at::RecordScope::FUNCTION)
        for (const c10::IValue& value : function.inputs()) show(value, true);
    return call;
}

void leave(const at::RecordFunction& function, at::ObserverContext* context) {
    if (!context) return;
    depth -= static_cast<Call*>(context)->is_operator;
    if (locate)
        for (const c10::IValue& value : function.outputs()) show(value, false);
    chisel_leave(context);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void chisel_unhook() { locate = nullptr; }

extern "C" __attribute__((visibility("default"))) void chisel_hook(Locate python) {
    locate = python;
    pthread_atfork(nullptr, nullptr, chisel_unhook);
    at::addGlobalCallback(at::RecordFunctionCallback(enter, leave).needsInputs(true).needsOutputs(true));
#ifdef WITH_ALLOCATOR
    try {
        c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto& entry) {
            if (locate && entry.action_ == entry.ALLOC) chisel_tensor_made(entry.addr_, entry.size_, entry.device_);
            if (locate && entry.action_ == entry.FREE_REQUESTED) chisel_tensor_freed(entry.addr_);
        });
    } catch (const c10::Error&) {  // another allocator, whose tensors the tracer sees as allocations
    }
#endif
}
