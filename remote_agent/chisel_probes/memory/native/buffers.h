// The allocations that the program holds, and the tensors that PyTorch has placed inside them.
#pragma once
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <map>
#include <vector>

#include "log.h"

// All of the address space, in pieces that each belong to one buffer or (0) to none.
struct Spans {
    std::vector<uint64_t> starts;
    std::vector<int64_t> buffers;
    bool is_cut = false;
};

class Buffers {
   public:
    // `memory` is device, managed, pinned or module.
    void allocated(uint64_t address, uint64_t size, int device, const std::string& memory, int64_t operation = 0) {
        Event event("allocation");
        event.set("memory", memory).set("operator", operation).set("calls", memory == "module" ? List() : calls());
        add(allocations_, event, address, size, device);
    }

    void freed(uint64_t address) { remove(allocations_, address); }

    int64_t tensor_made(uint64_t address, uint64_t size, int device, int64_t operation) {
        Event event("tensor");
        return add(tensors_, event.set("operator", operation), address, size, device);
    }

    void tensor_freed(uint64_t address) { remove(tensors_, address); }

    // Logs what a tensor is, the first time that an operator shows it. Returns its id, or 0.
    template <class Describe>
    int64_t tensor_seen(uint64_t address, Describe describe) {
        Lock lock(mutex_);
        Buffer* tensor = holding(tensors_, address);
        if (tensor && !tensor->is_described) {
            the<Log>().write(Event("shape").set("buffer", tensor->id).set("text", describe()));
            tensor->is_described = true;
        }
        return tensor ? tensor->id : 0;
    }

    void tensor_named(uint64_t address, const std::string& name) {
        Lock lock(mutex_);
        Buffer* tensor = holding(tensors_, address);
        if (tensor && tensor->name != name) {
            the<Log>().write(Event("name").set("buffer", tensor->id).set("text", name));
            tensor->name = name;
        }
    }

    // By a copy or a memset, as opposed to a kernel.
    void copied(uint64_t address) {
        Lock lock(mutex_);
        for (Map* map : {&allocations_, &tensors_}) {
            Buffer* buffer = holding(*map, address);
            if (buffer && !buffer->is_copied) the<Log>().write(Event("copied").set("buffer", buffer->id));
            if (buffer) buffer->is_copied = true;
        }
    }

    Spans spans(size_t most) {
        Lock lock(mutex_);
        Spans spans;
        uint64_t at = 0;
        auto next = allocations_.begin();
        auto add = [&](int64_t buffer, uint64_t end) { spans.starts.push_back(at), spans.buffers.push_back(buffer), at = end; };
        auto add_allocations = [&](uint64_t until) {
            while (at < until) {
                while (next != allocations_.end() && next->first + next->second.size <= at) ++next;
                if (next == allocations_.end()) add(0, until);
                else if (next->first > at) add(0, std::min(until, next->first));
                else add(next->second.id, std::min(until, next->first + next->second.size));
            }
        };
        for (auto& [address, tensor] : tensors_) {
            add_allocations(address);
            if (at == address) add(tensor.id, address + tensor.size);
        }
        add_allocations(UINT64_MAX);
        spans.is_cut = spans.starts.size() > most;
        if (spans.is_cut) spans.starts.resize(most), spans.buffers.resize(most), spans.buffers.back() = 0;
        return spans;
    }

    // How many ranges of this size the allocations reach into, at most.
    uint64_t ranges(uint32_t shift) {
        Lock lock(mutex_);
        uint64_t count = 0, previous = 0;
        for (auto& [address, buffer] : allocations_) {
            uint64_t first = address >> shift, last = (address + buffer.size - 1) >> shift;
            count += last - first + (first != previous), previous = last;
        }
        return count;
    }

    uint64_t bytes_on(int device) {
        Lock lock(mutex_);
        uint64_t bytes = 0;
        for (auto& [address, buffer] : allocations_) bytes += buffer.device == device ? buffer.size : 0;
        return bytes;
    }

   private:
    struct Buffer {
        int64_t id;
        uint64_t size;
        int device;
        bool is_copied = false, is_described = false;
        std::string name{};
    };
    using Map = std::map<uint64_t, Buffer>;

    int64_t add(Map& map, Event& event, uint64_t address, uint64_t size, int device) {
        Lock lock(mutex_);
        if (!size || map.count(address)) return 0;  // a peer's view of it, or the same one told twice
        map.emplace(address, Buffer{++last_id_, size, device});
        event.set("id", last_id_).set("time_ns", now_ns()).set("device", device);
        the<Log>().write(event.set("address", address).set("bytes", size));
        return last_id_;
    }

    void remove(Map& map, uint64_t address) {
        Lock lock(mutex_);
        auto found = map.find(address);
        if (found == map.end()) return;
        the<Log>().write(Event("free").set("buffer", found->second.id).set("time_ns", now_ns()));
        map.erase(found);
    }

    static Buffer* holding(Map& map, uint64_t address) {
        auto after = map.upper_bound(address);
        if (after == map.begin()) return nullptr;
        auto& [start, buffer] = *std::prev(after);
        return address - start < buffer.size ? &buffer : nullptr;
    }

    // The callers that are in the user's own binaries, innermost first, each as a file and an address in it.
    static List calls() {
        static const std::string own = setting("OWN");
        void* frames[48];
        List found;
        for (int index = 0, count = backtrace(frames, 48); index < count; ++index) {
            Dl_info info;
            link_map* object;
            if (!dladdr1(frames[index], &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP)) continue;
            char* path = realpath(object->l_name[0] ? object->l_name : "/proc/self/exe", nullptr);
            if (path && std::string(path).rfind(own, 0) == 0)
                found.append(List().append(quoted(path)).add(uint64_t(frames[index]) - object->l_addr - 1).text());
            free(path);
        }
        return found;
    }

    std::mutex mutex_;
    Map allocations_, tensors_;
    int64_t last_id_ = 0;
};
