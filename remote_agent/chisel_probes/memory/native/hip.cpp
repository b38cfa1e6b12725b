// The tracer for AMD GPUs, which follows allocations only. LD_PRELOAD puts it between the program and HIP.
#include "buffers.h"

namespace {

// PyTorch loads HIP privately, where RTLD_NEXT does not look.
void* real(const char* name) {
    void* function = dlsym(RTLD_NEXT, name);
    if (function) return function;
    std::string path;
    dl_iterate_phdr(
        [](dl_phdr_info* object, size_t, void* found) {
            bool is_hip = std::string(object->dlpi_name).find("libamdhip64") != std::string::npos;
            if (is_hip) *static_cast<std::string*>(found) = object->dlpi_name;
            return int(is_hip);
        },
        &path);
    void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
    return library ? dlsym(library, name) : nullptr;
}

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
    constexpr int NOT_INITIALIZED = 3;
    void* function = real(name);
    return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : NOT_INITIALIZED;
}

int noted(int error, void** pointer, size_t size, const char* memory) {
    int device = 0;
    if (error || !pointer || !*pointer) return error;
    call("hipGetDevice", &device);
    the<Buffers>().allocated(reinterpret_cast<uint64_t>(*pointer), size, device, memory);
    return error;
}

// Before the call: after it, another thread may already have been given the same address.
void* released(void* pointer) { return the<Buffers>().freed(reinterpret_cast<uint64_t>(pointer)), pointer; }

}  // namespace

EXPORTED int hipMalloc(void** pointer, size_t size) { return noted(call(__func__, pointer, size), pointer, size, "device"); }

EXPORTED int hipExtMallocWithFlags(void** pointer, size_t size, unsigned flags) {
    return noted(call(__func__, pointer, size, flags), pointer, size, "device");
}

EXPORTED int hipMallocManaged(void** pointer, size_t size, unsigned flags) {
    return noted(call(__func__, pointer, size, flags), pointer, size, "managed");
}

EXPORTED int hipMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
    int error = call(__func__, pointer, pitch, width, height);
    return error ? error : noted(error, pointer, *pitch * height, "device");
}

EXPORTED int hipMallocAsync(void** pointer, size_t size, void* stream) {
    return noted(call(__func__, pointer, size, stream), pointer, size, "device");
}

EXPORTED int hipMallocFromPoolAsync(void** pointer, size_t size, void* pool, void* stream) {
    return noted(call(__func__, pointer, size, pool, stream), pointer, size, "device");
}

EXPORTED int hipMemMap(void* pointer, size_t size, size_t offset, void* handle, unsigned long long flags) {
    return noted(call(__func__, pointer, size, offset, handle, flags), &pointer, size, "device");
}

EXPORTED int hipMemUnmap(void* pointer, size_t size) { return call(__func__, released(pointer), size); }
EXPORTED int hipFree(void* pointer) { return call(__func__, released(pointer)); }
EXPORTED int hipFreeAsync(void* pointer, void* stream) { return call(__func__, released(pointer), stream); }
