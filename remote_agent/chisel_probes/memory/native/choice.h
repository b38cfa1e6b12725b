// Which launches are traced, and in how much detail.
#pragma once
#include <cxxabi.h>
#include <string.h>

#include <optional>
#include <regex>
#include <set>

#include "nvtx.h"
#include "tables.h"

inline std::string demangled(const char* symbol) {
    char* name = strncmp(symbol, "_Z", 2) ? nullptr : abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    std::string found = name ? name : symbol;
    free(name);
    return found;
}

struct Kernel {
    int64_t id = 0;
    bool fits = false;  // --kernel
    bool waits = false;  // for a peer or the host, so that waiting for it may never end
    u64 due = 0, traced = 0;
    std::set<std::array<uint32_t, 6>> detailed_shapes;
};

class Choice {
   public:
    Choice() {
        std::string pattern = setting("KERNEL");
        bool ignores_case = pattern.rfind("(?i)", 0) == 0;
        try {
            auto flags = ignores_case ? std::regex::icase | std::regex::nosubs : std::regex::nosubs;
            if (!pattern.empty()) pattern_.emplace(pattern.substr(4 * ignores_case), flags);
        } catch (const std::regex_error&) {
            the<Log>().problem("--kernel is not a regular expression as C++ knows them");
            pattern_.emplace("$a");
        }
        sscanf(setting("BLOCK").c_str(), "%u,%u,%u", block_, block_ + 1, block_ + 2);
    }

    bool patches() const { return wants("accesses"); }
    bool is_filtered() const { return pattern_.has_value(); }
    bool fits(const std::string& name) const { return !pattern_ || std::regex_search(name, *pattern_); }

    bool waits(const std::string& name) const { return std::regex_search(name, waiting_); }

    // Why this launch is skipped, or null.
    const char* objection(Kernel& kernel) {
        if (!patches()) return "off";
        if (!kernel.fits) return "kernel";
        if (kernel.waits) return "waits";
        if (needs_range_ && nvtx::open_ranges <= 0) return "range";
        if (now_ns() < from_ns_) return "delay";
        if (launches_ && kernel.traced >= launches_) return "launches";
        if (kernel.due++ % sample_) return "sample";
        return the<Log>().is_full() ? "size" : nullptr;
    }

    // The first traced launch of each shape is looked at more closely.
    Probes probes(Kernel& kernel, const Sanitizer_LaunchData& launch) const {
        uint32_t x = launch.gridDim_x, y = launch.gridDim_y, z = launch.gridDim_z;
        Probes probes;
        probes.hotness = wants("hotness");
        probes.instructions = kernel.detailed_shapes.size() < MOST_SHAPES && the<Log>().bytes() < Log::MOST_BYTES / 2 &&
                              kernel.detailed_shapes.insert({x, y, z, launch.blockDim_x, launch.blockDim_y, launch.blockDim_z}).second;
        if (probes.instructions) {
            probes.heatmap = wants("heatmap") && block_[0] < x && block_[1] < y && block_[2] < z;
            probes.block = block_[0] + x * (block_[1] + u64(y) * block_[2]);
            probes.blocks = wants("blocks"), probes.reuse = wants("reuse");
            probes.accesses = wants("trace") ? accesses_ : 0;
        }
        return probes;
    }

   private:
    static constexpr size_t MOST_SHAPES = 4;

    bool wants(const char* probe) const { return probes_.find(probe) != std::string::npos; }

    std::string probes_ = setting("PROBES");
    std::optional<std::regex> pattern_;
    std::regex waiting_{setting("WAITING"), std::regex::icase | std::regex::nosubs};
    bool needs_range_ = !setting("RANGE").empty();
    int64_t from_ns_ = number_setting("FROM_NS");
    u64 launches_ = number_setting("LAUNCHES"), accesses_ = number_setting("ACCESSES");
    u64 sample_ = std::max<int64_t>(1, number_setting("SAMPLE"));
    uint32_t block_[3] = {0, 0, 0};
};
