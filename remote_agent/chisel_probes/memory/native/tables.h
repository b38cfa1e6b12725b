// The GPU memory in which the patch sums up one launch: made ready before it, and read into an event after it.
#pragma once
#include <sanitizer.h>
#include <stddef.h>
#include <string.h>

#include <array>
#include <stdexcept>

#include "buffers.h"
#include "layout.h"

inline void check(SanitizerResult result, const char* doing) {
    const char* words = "an unknown error";
    if (result == SANITIZER_SUCCESS) return;
    sanitizerGetResultString(result, &words);
    throw std::runtime_error(std::string(doing) + ": " + words);
}

struct Probes {
    bool hotness = false, instructions = false, heatmap = false, blocks = false, reuse = false;
    u64 accesses = 0, block = 0;
};

// Room on the GPU that only grows. It remembers how much of it was written, and clears only that.
template <class T>
class Room {
   public:
    T* zeroed(size_t count, CUcontext context, Sanitizer_StreamHandle stream) {
        if (count > size_) {
            if (start_) sanitizerFree(context, start_);
            start_ = nullptr, size_ = 0;
            check(sanitizerAlloc(context, reinterpret_cast<void**>(&start_), count * sizeof(T)), "allocating its tables");
            size_ = dirty_ = count;
        }
        if (dirty_) check(sanitizerMemset(start_, 0, dirty_ * sizeof(T), stream), "clearing its tables");
        dirty_ = count;  // until `used` says less
        return start_;
    }

    // Sends them, unless it has them already.
    T* holding(const std::vector<T>& items, CUcontext context, Sanitizer_StreamHandle stream) {
        if (items == held_) return start_;
        held_.clear();
        if (items.size() > size_) zeroed(2 * items.size(), context, stream);
        void* source = const_cast<T*>(items.data());
        check(sanitizerMemcpyHostToDeviceAsync(start_, source, items.size() * sizeof(T), stream), "sending its plan");
        held_ = items;
        return start_;
    }

    void used(size_t count) { dirty_ = std::min(count, size_); }

    std::vector<T> read(size_t count, Sanitizer_StreamHandle stream) {
        used(count);
        std::vector<T> items(dirty_);
        if (dirty_) check(sanitizerMemcpyDeviceToHost(items.data(), start_, dirty_ * sizeof(T), stream), "reading its tables");
        return items;
    }

    size_t size() const { return size_; }

   private:
    T* start_ = nullptr;
    size_t size_ = 0, dirty_ = 0;
    std::vector<T> held_;
};

class Tables {
   public:
    explicit Tables(CUcontext context) : context_(context) {}

    // Returns the state's address on the GPU. The shadows may take up to `spare_bytes`.
    State* prepare(const Probes& probes, u64 blocks, u64 spare_bytes, Sanitizer_StreamHandle stream) {
        probes_ = probes, stream_ = stream, block_count_ = blocks;
        spans_ = the<Buffers>().spans(MOST_SPANS);
        uint32_t ranges = ranges_within(spare_bytes / SECTORS_IN_RANGE / (probes.reuse ? 12 : 4));
        Plan plan{};
        plan.starts = starts_.holding({spans_.starts.begin(), spans_.starts.end()}, context_, stream);
        plan.spans = spans_.starts.size(), plan.counts_ranges = probes.hotness;
        plan.ranges = zeroed(ranges_, ranges), plan.most_ranges = ranges;
        plan.touched = zeroed(touched_, size_t(ranges) * SECTORS_IN_RANGE);
        if (probes.reuse) {
            plan.owners = zeroed(owners_, size_t(ranges) * SECTORS_IN_RANGE);
            plan.edges = zeroed(edges_, MOST_ROWS), plan.edge_slots = zeroed(edge_slots_, SLOTS);
        }
        if (probes.heatmap) plan.cells = zeroed(cells_, MOST_ROWS), plan.cell_slots = zeroed(cell_slots_, SLOTS);
        if (probes.blocks) plan.blocks = zeroed(blocks_, MOST_BLOCKS);
        if (probes.accesses) plan.accesses = zeroed(accesses_, probes.accesses);
        plan.chosen_block = probes.block, plan.most_accesses = probes.accesses;
        reset(plan);
        return state_;
    }

    // Waits for the launch. Instructions are given as offsets from `entry`.
    void collect(Event& event, u64 entry) {
        check(sanitizerStreamSynchronize(stream_), "waiting for a kernel");
        Head head;
        check(sanitizerMemcpyDeviceToHost(&head, &state_->used, sizeof head, stream_), "reading its tables");
        const Usage& used = head.used;
        dirty_sites_ = std::min(used.sites, MOST_ROWS);
        std::vector<Site> sites(head.sites, head.sites + std::min(dirty_sites_, HEAD_SITES));
        sites.resize(dirty_sites_);
        if (dirty_sites_ > HEAD_SITES)
            check(sanitizerMemcpyDeviceToHost(sites.data(), state_->sites, dirty_sites_ * sizeof(Site), stream_), "reading its tables");
        touched_.used(size_t(used.ranges) * SECTORS_IN_RANGE), ranges_.used(0);  // only hotness leaves counts in those
        add_sites(event, sites, entry);
        if (probes_.hotness) add_ranges(event, used);
        if (probes_.reuse) add_edges(event, used);
        if (probes_.heatmap) add_cells(event, used);
        if (probes_.blocks) add_blocks(event);
        if (probes_.accesses) add_accesses(event, used);
        List cut;
        for (auto [name, is_cut] : {std::pair<const char*, bool>{"instructions", used.lost_sites || spans_.is_cut},
                                    {"ranges", used.lost_ranges},
                                    {"heatmap", used.lost_cells},
                                    {"reuse", used.lost_edges},
                                    {"blocks", probes_.blocks && block_count_ > MOST_BLOCKS},
                                    {"trace", used.accesses > probes_.accesses}})
            if (is_cut) cut.append(quoted(name));
        event.set("cut", cut);
    }

   private:
    static constexpr uint32_t HEAD_SITES = 16;

    // As in State, and enough for most kernels.
    struct Head {
        Usage used;
        Site sites[HEAD_SITES];
    };
    static_assert(offsetof(Head, sites) == offsetof(State, sites) - offsetof(State, used));

    void reset(Plan plan) {
        if (!state_) check(sanitizerAlloc(context_, reinterpret_cast<void**>(&state_), sizeof(State)), "allocating its tables");
        size_t bytes = offsetof(State, sites) - offsetof(State, site_slots) + dirty_sites_ * sizeof(Site);
        check(sanitizerMemset(state_->site_slots, 0, bytes, stream_), "clearing its tables");
        dirty_sites_ = MOST_ROWS;
        if (memcmp(&plan, &sent_, sizeof plan))
            check(sanitizerMemcpyHostToDeviceAsync(&state_->plan, &plan, sizeof plan, stream_), "sending its plan");
        sent_ = plan;
    }

    template <class T>
    T* zeroed(Room<T>& room, size_t count) {
        return room.zeroed(count, context_, stream_);
    }

    // Enough for every allocation, in steps, so that a growing program does not have the shadows made anew each time.
    uint32_t ranges_within(u64 affordable) const {
        u64 wanted = 64, needed = the<Buffers>().ranges(RANGE_SHIFT) + 16;
        while (wanted < needed) wanted += wanted / 2;
        u64 held = probes_.reuse ? std::min(touched_.size(), owners_.size()) : touched_.size();
        return std::min<u64>({wanted, std::max<u64>({affordable, held / SECTORS_IN_RANGE, 16}), MOST_ROWS});
    }

    static u64 total(const Counter (&copies)[COPIES]) {
        u64 sum = 0;
        for (const Counter& copy : copies) sum += copy.value;
        return sum;
    }

    void add_sites(Event& event, const std::vector<Site>& sites, u64 entry) const {
        std::map<std::pair<uint64_t, uint32_t>, std::array<u64, SUMS + 1>> by_buffer;  // the last is bytes
        List instructions, buffers;
        for (const Site& site : sites) {
            uint64_t buffer = spans_.buffers[site.span];
            std::array<u64, SUMS + 1> own{}, &all = by_buffer[{buffer, site.kind}];
            for (auto& copy : site.sums)
                for (int sum = 0; sum < SUMS; ++sum) own[sum] += copy[sum];
            own[SUMS] = own[ACCESSES] * site.size;
            for (int sum = 0; sum <= SUMS; ++sum) all[sum] += own[sum];
            if (probes_.instructions)
                instructions.add({site.pc - entry, buffer, site.kind, site.size, own[INSTRUCTIONS], own[ACCESSES],
                                  own[SECTORS], own[IDEAL_SECTORS]});
        }
        for (auto& [key, sums] : by_buffer)
            buffers.add({key.first, key.second, sums[INSTRUCTIONS], sums[ACCESSES], sums[SUMS], sums[SECTORS],
                         sums[IDEAL_SECTORS], sums[NEW_BYTES], sums[NEW_SECTORS]});
        event.set("buffers", buffers);
        if (probes_.instructions) event.set("sites", instructions);
    }

    void add_ranges(Event& event, const Usage& used) {
        List rows;
        for (const Range& range : ranges_.read(std::min<u64>(used.ranges, sent_.most_ranges), stream_)) rows.add({range.number, total(range.accesses)});
        event.set("ranges", rows);
    }

    void add_edges(Event& event, const Usage& used) {
        List rows;
        owners_.used(size_t(used.ranges) * SECTORS_IN_RANGE);
        for (const Edge& edge : edges_.read(used.edges, stream_)) rows.add({edge.from, edge.to, edge.scope, total(edge.sectors)});
        event.set("edges", rows);
    }

    void add_cells(Event& event, const Usage& used) {
        List rows;
        for (const Cell& cell : cells_.read(used.cells, stream_)) rows.add({cell.address, cell.site, cell.accesses, cell.warps});
        event.set("cells", rows).set("chosen_block", probes_.block);
    }

    void add_blocks(Event& event) {
        List counts;
        for (u64 count : blocks_.read(block_count_, stream_)) counts.add(count);
        event.set("blocks", counts);
    }

    void add_accesses(Event& event, const Usage& used) {
        List rows;
        for (const Access& access : accesses_.read(std::min(used.accesses, probes_.accesses), stream_))
            rows.add({access.address, access.site, access.block, access.thread});
        event.set("accesses", rows);
    }

    CUcontext context_;
    Sanitizer_StreamHandle stream_ = nullptr;
    Probes probes_;
    Spans spans_;
    u64 block_count_ = 0;
    State* state_ = nullptr;
    Plan sent_{};
    uint32_t dirty_sites_ = MOST_ROWS;
    Room<u64> starts_, owners_, blocks_, edge_slots_, cell_slots_;
    Room<uint32_t> touched_;
    Room<Range> ranges_;
    Room<Cell> cells_;
    Room<Edge> edges_;
    Room<Access> accesses_;
};
