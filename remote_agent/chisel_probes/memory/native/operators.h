// Which PyTorch operator each thread is in. torch_hook.cpp reports through these functions.
#pragma once
#include <algorithm>

#include "buffers.h"
#include "torch_calls.h"

class Operators {
   public:
    struct Frame {
        const void* token;
        std::string name;
        std::vector<int64_t> tensors;  // its arguments, and those made inside it
    };

    static std::vector<Frame>& stack() {
        thread_local auto* frames = new std::vector<Frame>;
        return *frames;
    }

    // The autograd thread has no line of its own, and goes by the call of backward().
    void move_to(const std::string& file, int line) {
        Lock lock(mutex_);
        file_ = file, line_ = line;
    }

    // The id of this thread's nest of operators at this line, or 0 outside any.
    int64_t current() {
        if (stack().empty()) return 0;
        List names;
        for (const Frame& frame : stack()) names.append(quoted(frame.name));
        Lock lock(mutex_);
        auto [entry, is_new] = ids_.emplace(names.text() + std::to_string(line_) + ":" + file_, ids_.size() + 1);
        if (is_new) {
            Event event("operator");
            the<Log>().write(event.set("id", entry->second).set("names", names).set("file", file_).set("line", line_));
        }
        return entry->second;
    }

    static List tensors() {
        List ids;
        if (!stack().empty())
            for (int64_t id : stack().back().tensors) ids.add(id);
        return ids;
    }

   private:
    std::mutex mutex_;
    std::map<std::string, int64_t> ids_;
    std::string file_;
    int line_ = 0;
};

EXPORTED void chisel_enter(const void* token, const char* name) { Operators::stack().push_back({token, name, {}}); }

// Not always the innermost: a record_function outlasts the operator that opens it.
EXPORTED void chisel_leave(const void* token) {
    auto& stack = Operators::stack();
    stack.erase(std::remove_if(stack.begin(), stack.end(), [&](auto& frame) { return frame.token == token; }),
                stack.end());
}

EXPORTED void chisel_line(const char* file, int line) { the<Operators>().move_to(file, line); }

EXPORTED void chisel_tensor_made(uint64_t address, uint64_t size, int device) {
    int64_t id = the<Buffers>().tensor_made(address, size, device, the<Operators>().current());
    for (auto& frame : Operators::stack())
        if (id && frame.tensors.size() < 64) frame.tensors.push_back(id);
}

EXPORTED void chisel_tensor_freed(uint64_t address) { the<Buffers>().tensor_freed(address); }

EXPORTED void chisel_tensor_seen(uint64_t address, bool is_argument, const char* dtype, const int64_t* sizes, int rank) {
    int64_t id = the<Buffers>().tensor_seen(address, [&] {
        List shape;
        for (int index = 0; index < rank; ++index) shape.add(sizes[index]);
        return dtype + shape.text();
    });
    if (id && is_argument && !Operators::stack().empty()) Operators::stack().back().tensors.push_back(id);
}

EXPORTED void chisel_tensor_named(uint64_t address, const char* name) { the<Buffers>().tensor_named(address, name); }
