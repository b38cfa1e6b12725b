// The tracer for NVIDIA GPUs. The driver loads it through CUDA_INJECTION64_PATH, and it follows the sanitizer's callbacks.
#include <memory>
#include <utility>

#include "choice.h"
#include "cubin.h"
#include "operators.h"

namespace {

struct Context {
    int device = 0, major = 0;
    u64 memory_bytes = 0;
    bool has_patch = false;
    std::vector<std::unique_ptr<Tables>> idle;  // more than one only if threads launch at the same time
};

struct Module {
    Cubin cubin;
    std::string copy;  // its file, if it has lines
    bool is_patched = false;
    std::map<std::string, Kernel> kernels;
};

struct Launch {
    Event event{"launch"};
    std::unique_ptr<Tables> tables;
    CUcontext context = nullptr;
    u64 entry = 0;
};

thread_local Launch* under_way = nullptr;
thread_local bool is_inside = false;  // our own calls of the API are no part of the program

class Tracer {
   public:
    void context_created(CUcontext handle, CUdevice device) {
        char name[256] = "", uuid[33] = "";
        unsigned char bytes[16] = {};
        int l2_bytes = 0, major = 0;
        size_t memory_bytes = 0;
        ask("cuDeviceGetName", name, int(sizeof name), device);
        ask("cuDeviceGetUuid", bytes, device);
        ask("cuDeviceGetAttribute", &l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device);
        ask("cuDeviceGetAttribute", &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
        ask("cuDeviceTotalMem_v2", &memory_bytes, device);
        for (int index = 0; index < 16; ++index) snprintf(uuid + 2 * index, 3, "%02x", bytes[index]);
        Event event("device");
        event.set("device", device).set("name", name).set("uuid", uuid).set("l2_bytes", l2_bytes);
        the<Log>().write(event.set("memory_bytes", memory_bytes), true);
        Lock lock(mutex_);
        Context& context = contexts_[handle] = {};
        context.device = device, context.major = major, context.memory_bytes = memory_bytes;
    }

    void context_ending(CUcontext handle) {
        Lock lock(mutex_);
        contexts_.erase(handle);
    }

    void module_loaded(const Sanitizer_ResourceModuleData& loaded) {
        if (!the<Choice>().patches()) return;
        std::unique_lock<std::mutex> lock(mutex_);
        int major = contexts_[loaded.context].major;
        int64_t id = ++last_id_;
        lock.unlock();
        Module module;
        module.cubin = read_cubin(loaded.pCubin, loaded.cubinSize, major);
        auto& functions = module.cubin.functions;
        if (the<Choice>().is_filtered() && !functions.empty() && std::none_of(functions.begin(), functions.end(), fits)) return;
        if (module.cubin.has_lines) module.copy = save(loaded, id);
        patch(loaded);
        module.is_patched = true;
        lock.lock();
        modules_[loaded.module] = std::move(module);
    }

    void module_unloading(CUmodule handle) {
        Lock lock(mutex_);
        modules_.erase(handle);
    }

    void begin(const Sanitizer_LaunchData& data, const char* objection) {
        auto launch = std::make_unique<Launch>();
        std::unique_lock<std::mutex> lock(mutex_);
        Module& module = modules_[data.module];
        Kernel& kernel = kernel_of(module, data);
        Context& context = contexts_[data.context];
        objection = objection ? objection : the<Choice>().objection(kernel);
        objection = objection ? objection : module.is_patched ? nullptr : "failed";
        if (objection) {
            pass_over(kernel.id, objection);
            bool is_patched = module.is_patched;
            lock.unlock();
            if (is_patched) sanitizerSetLaunchCallbackData(data.hLaunch, data.function, data.hStream, nullptr);
            return;
        }
        Probes probes = the<Choice>().probes(kernel, data);
        ++kernel.traced;
        if (context.idle.empty()) context.idle.push_back(std::make_unique<Tables>(data.context));
        launch->tables = std::move(context.idle.back()), launch->context = data.context;
        context.idle.pop_back();
        u64 spare_bytes = context.memory_bytes - std::min<u64>(context.memory_bytes, the<Buffers>().bytes_on(context.device));
        int64_t id = kernel.id;
        launch->event.set("kernel", id).set("time_ns", now_ns()).set("device", context.device);
        lock.unlock();  // no call of the API is made under it: another thread may be in the driver, waiting here

        launch->event.set("grid", List().add(data.gridDim_x).add(data.gridDim_y).add(data.gridDim_z));
        launch->event.set("block", List().add(data.blockDim_x).add(data.blockDim_y).add(data.blockDim_z));
        if (int64_t operation = the<Operators>().current())
            launch->event.set("operator", operation).set("arguments", Operators::tensors());
        try {
            uint64_t entry = 0, size = 0;
            if (probes.instructions) sanitizerGetFunctionPcAndSize(data.module, data.functionName, &entry, &size);
            launch->entry = entry;
            u64 blocks = u64(data.gridDim_x) * data.gridDim_y * data.gridDim_z;
            State* state = launch->tables->prepare(probes, blocks, spare_bytes / 4, data.hStream);
            check(sanitizerSetLaunchCallbackData(data.hLaunch, data.function, data.hStream, state), "starting a launch");
            under_way = launch.release();
        } catch (const std::exception&) {
            give_back(*launch);
            lock.lock();
            pass_over(id, "failed");
            throw;
        }
    }

    void end() {
        std::unique_ptr<Launch> launch(std::exchange(under_way, nullptr));
        if (!launch) return;
        try {
            launch->tables->collect(launch->event, launch->entry);
        } catch (const std::exception&) {  // as when the kernel has crashed
            the<Log>().write(launch->event.set("failed", 1), true);
            throw;
        }
        the<Log>().write(launch->event, true);
        give_back(*launch);
    }

    // Launches that were skipped are logged as totals: when they have doubled, and at the end.
    void log_totals() {
        Lock lock(mutex_);
        for (auto& [key, count] : passed_) log_total(key, count);
    }

   private:
    using Passed = std::pair<int64_t, std::string>;

    template <class... Arguments>
    static void ask(const char* name, Arguments... arguments) {
        static void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
        if (void* function = driver ? dlsym(driver, name) : nullptr) reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    }

    static bool fits(const std::pair<const std::string, std::string>& function) {
        return the<Choice>().fits(demangled(function.first.c_str()));
    }

    static std::string save(const Sanitizer_ResourceModuleData& loaded, int64_t id) {
        std::string name = std::to_string(getpid()) + "-" + std::to_string(id) + ".cubin";
        if (FILE* file = fopen((setting("FOLDER") + "/" + name).c_str(), "wbe")) {
            fwrite(loaded.pCubin, 1, loaded.cubinSize, file);
            fclose(file);
        }
        return name;
    }

    void patch(const Sanitizer_ResourceModuleData& loaded) {
        std::lock_guard<std::recursive_mutex> patching(patching_);  // as the API demands
        std::unique_lock<std::mutex> lock(mutex_);
        bool has_patch = contexts_[loaded.context].has_patch;
        lock.unlock();
        if (!has_patch) check(sanitizerAddPatchesFromFile(setting("PATCH").c_str(), loaded.context), "loading its patch");
        lock.lock();
        contexts_[loaded.context].has_patch = true;
        lock.unlock();
        check(sanitizerPatchInstructions(SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS, loaded.module, "chisel_access"), "patching");
        check(sanitizerPatchInstructions(SANITIZER_INSTRUCTION_MEMCPY_ASYNC, loaded.module, "chisel_copy"), "patching");
        check(sanitizerPatchModule(loaded.module), "patching a module");
    }

    Kernel& kernel_of(Module& module, const Sanitizer_LaunchData& data) {
        const char* symbol = data.functionName ? data.functionName : "";
        Kernel& kernel = module.kernels[symbol];
        if (kernel.id) return kernel;
        std::string name = demangled(symbol);
        kernel.id = ++last_id_, kernel.fits = the<Choice>().fits(name);
        kernel.waits = the<Choice>().waits(name);
        Event event("kernel");
        event.set("id", kernel.id).set("name", name).set("symbol", symbol).set("cubin", module.copy);
        the<Log>().write(event.set("unseen", module.cubin.functions[symbol]), true);
        return kernel;
    }

    void pass_over(int64_t kernel, const char* why) {
        u64 count = ++passed_[{kernel, why}];
        if (!(count & (count - 1))) log_total({kernel, why}, count);
    }

    static void log_total(const Passed& key, u64 count) {
        the<Log>().write(Event("passed").set("kernel", key.first).set("why", key.second).set("launches", count), true);
    }

    void give_back(Launch& launch) {
        Lock lock(mutex_);
        contexts_[launch.context].idle.push_back(std::move(launch.tables));
    }

    std::mutex mutex_;
    std::recursive_mutex patching_;
    std::map<CUcontext, Context> contexts_;
    std::map<CUmodule, Module> modules_;
    std::map<Passed, u64> passed_;
    int64_t last_id_ = 0;
};

template <class T>
const T& as(const void* data) {
    return *static_cast<const T*>(data);
}

void note_allocation(const Sanitizer_ResourceMemoryData& data, bool is_host) {
    if (data.flags & (SANITIZER_MEMORY_FLAG_PEER | SANITIZER_MEMORY_FLAG_CG_RUNTIME | SANITIZER_MEMORY_FLAG_CNP)) return;
    const char* memory = data.flags & SANITIZER_MEMORY_FLAG_MODULE    ? "module"
                         : data.flags & SANITIZER_MEMORY_FLAG_MANAGED ? "managed"
                         : is_host || data.flags & (SANITIZER_MEMORY_FLAG_HOST_MAPPED | SANITIZER_MEMORY_FLAG_HOST_PINNED)
                             ? "pinned"
                             : "device";
    the<Buffers>().allocated(data.address, data.size, data.device, memory, the<Operators>().current());
}

void on_resource(Sanitizer_CallbackId id, const void* data) {
    using Memory = Sanitizer_ResourceMemoryData;
    using ContextData = Sanitizer_ResourceContextData;
    switch (id) {
        case SANITIZER_CBID_RESOURCE_CONTEXT_CREATION_STARTING:
            return the<Tracer>().context_created(as<ContextData>(data).context, as<ContextData>(data).device);
        case SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_FINISHED:
            return the<Tracer>().context_ending(as<ContextData>(data).context);
        case SANITIZER_CBID_RESOURCE_MODULE_LOADED:
            return the<Tracer>().module_loaded(as<Sanitizer_ResourceModuleData>(data));
        case SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING:
            return the<Tracer>().module_unloading(as<Sanitizer_ResourceModuleData>(data).module);
        case SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_ALLOC:
        case SANITIZER_CBID_RESOURCE_MEMORY_ALLOC_ASYNC:
        case SANITIZER_CBID_RESOURCE_HOST_MEMORY_ALLOC:
            return note_allocation(as<Memory>(data), id == SANITIZER_CBID_RESOURCE_HOST_MEMORY_ALLOC);
        case SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_FREE:
        case SANITIZER_CBID_RESOURCE_MEMORY_FREE_ASYNC:
        case SANITIZER_CBID_RESOURCE_HOST_MEMORY_FREE:
            if (!(as<Memory>(data).flags & SANITIZER_MEMORY_FLAG_PEER)) the<Buffers>().freed(as<Memory>(data).address);
    }
}

void on_graph_node(const Sanitizer_GraphNodeLaunchData& node) {
    if (node.isGraphUpload) return;
    // Nothing can be read between the kernels of a graph.
    if (node.nodeType == CU_GRAPH_NODE_TYPE_KERNEL) the<Tracer>().begin(node.launchData, "graph");
    if (node.nodeType == CU_GRAPH_NODE_TYPE_MEM_ALLOC) note_allocation(node.memAllocData, false);
    if (node.nodeType == CU_GRAPH_NODE_TYPE_MEM_FREE) the<Buffers>().freed(node.memFreeAddress);
}

void SANITIZERAPI on_callback(void*, Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void* data) {
    if (is_inside) return;
    is_inside = true;
    try {
        if (domain == SANITIZER_CB_DOMAIN_RESOURCE) {
            on_resource(id, data);
        } else if (domain == SANITIZER_CB_DOMAIN_LAUNCH) {
            if (id == SANITIZER_CBID_LAUNCH_BEGIN) the<Tracer>().begin(as<Sanitizer_LaunchData>(data), nullptr);
            if (id == SANITIZER_CBID_LAUNCH_END) the<Tracer>().end();
        } else if (domain == SANITIZER_CB_DOMAIN_GRAPHS) {
            if (id == SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN) on_graph_node(as<Sanitizer_GraphNodeLaunchData>(data));
        } else if (domain == SANITIZER_CB_DOMAIN_MEMCPY) {
            the<Buffers>().copied(as<Sanitizer_MemcpyData>(data).srcAddress);
            the<Buffers>().copied(as<Sanitizer_MemcpyData>(data).dstAddress);
        } else if (domain == SANITIZER_CB_DOMAIN_MEMSET) {
            the<Buffers>().copied(as<Sanitizer_MemsetData>(data).address);
        }
    } catch (const std::exception& error) {  // the program goes on, whatever happens to its trace
        the<Log>().problem(error.what());
    }
    is_inside = false;
}

}  // namespace

EXPORTED int InitializeInjection() {
    static const pid_t owner = getpid();
    try {
        Sanitizer_SubscriberHandle handle;
        check(sanitizerSubscribe(&handle, on_callback, nullptr), "subscribing to the driver");
        for (auto domain : {SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CB_DOMAIN_GRAPHS,
                            SANITIZER_CB_DOMAIN_MEMCPY, SANITIZER_CB_DOMAIN_MEMSET})
            check(sanitizerEnableDomain(1, handle, domain), "subscribing to the driver");
        the<Log>().write(Event("started"), true);
        atexit([] {
            if (getpid() != owner) return;
            the<Tracer>().log_totals();
            the<Log>().write(Event("ended").set("time_ns", now_ns()), true);
        });
    } catch (const std::exception& error) {
        the<Log>().problem(error.what());
    }
    return 1;
}
