// Runs on the GPU before each access to global memory, and adds it to the launch's tables.
#include <sanitizer_patching.h>

#include "layout.h"

namespace {

constexpr uint32_t INDEX_BITS = 20, INDEX_MASK = (1u << INDEX_BITS) - 1;
// In a slot, beside its key: a row's number plus one, or one of these.
constexpr uint32_t PENDING = INDEX_MASK, FULL = INDEX_MASK - 1;
constexpr uint32_t NONE = FULL - 1, MOST_PROBES = 256;

#define INLINE __device__ __forceinline__

INLINE uint32_t lanes_below() {
    uint32_t mask;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(mask));
    return mask;
}

INLINE uint32_t own_copy() {
    uint32_t multiprocessor;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    return multiprocessor % COPIES;
}

INLINE bool leads(uint32_t lanes) { return !(lanes & lanes_below()); }
INLINE u64 own_block() { return blockIdx.x + gridDim.x * (blockIdx.y + u64(gridDim.y) * blockIdx.z); }
INLINE uint32_t own_thread() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

// A hash table whose rows are handed out in order, so that only those in use are read and cleared.
template <class Row>
struct Table {
    u64* slots;
    Row* rows;
    uint32_t capacity;
    uint32_t *used, *lost;
};

// The number of the key's row, or NONE. Whoever makes the row calls `label` on it.
template <class Row, class Label>
INLINE uint32_t find(const Table<Row>& table, u64 key, Label label) {
    uint32_t at = (uint32_t(key) ^ uint32_t(key >> 22)) * 0x9E3779B1u >> (31 - ROW_BITS);
    for (uint32_t probes = 0; probes < MOST_PROBES;) {
        u64* slot = table.slots + at;
        u64 entry = __ldca(slot);  // a finished entry never changes, so a cached one is right
        if (!entry || (entry & INDEX_MASK) == PENDING) entry = *static_cast<volatile u64*>(slot);
        if (!entry) {
            if (*static_cast<volatile uint32_t*>(table.used) >= table.capacity && !*static_cast<volatile u64*>(slot)) break;
            entry = atomicCAS(slot, 0, key << INDEX_BITS | PENDING);
        }
        if (!entry) {
            uint32_t row = atomicAdd(table.used, 1);
            if (row < table.capacity) label(table.rows[row]);
            entry = key << INDEX_BITS | (row < table.capacity ? row + 1 : FULL);
            atomicExch(slot, entry);
        }
        uint32_t index = entry & INDEX_MASK;
        if (entry >> INDEX_BITS != key) {
            at = (at + 1) % SLOTS, ++probes;
        } else if (index == FULL) {
            break;
        } else if (index != PENDING) {
            return index - 1;
        }
    }
    *table.lost = 1;
    return NONE;
}

INLINE uint32_t span_of(const Plan& plan, u64 address) {
    uint32_t first = 0;
    for (uint32_t count = plan.spans; count > 1;) {
        uint32_t half = count / 2;
        first += __ldca(plan.starts + first + half) <= address ? half : 0;
        count -= half;
    }
    return first;
}

// How many of these bytes the launch had not touched before. 64 is added if it had touched none of their sector.
INLINE uint32_t touch(uint32_t* word, uint32_t offset, uint32_t size) {
    uint32_t bits = uint32_t((1ull << size) - 1) << offset;
    if ((__ldca(word) & bits) == bits) return 0;
    uint32_t before = atomicOr(word, bits);
    return __popc(bits & ~before) | (before ? 0 : 64);
}

INLINE void note_reuse(Plan& plan, Usage& used, u64* owner, uint32_t site, Kind kind) {
    u64 own = (own_block() << 5 | own_thread() / 32) << 16 | (site + 1);
    u64 before = kind == LOAD ? *static_cast<volatile u64*>(owner) : atomicExch(owner, own);
    if (kind == LOAD && !before) before = atomicCAS(owner, 0, own);
    if (kind == STORE || !before) return;
    uint32_t from = (before & 0xffff) - 1;
    Scope scope = before >> 16 == own >> 16 ? SAME_WARP : before >> 21 == own >> 21 ? SAME_BLOCK : OTHER_BLOCK;
    u64 key = (u64(from) << ROW_BITS | site) << 2 | scope;
    uint32_t row = find(Table<Edge>{plan.edge_slots, plan.edges, MOST_ROWS, &used.edges, &used.lost_edges}, key,
                        [&](Edge& edge) { edge.from = from, edge.to = site, edge.scope = scope; });
    if (row != NONE) atomicAdd(&plan.edges[row].sectors[own_copy()].value, 1);
}

INLINE void note_cell(Plan& plan, Usage& used, u64 address, uint32_t sector, uint32_t site, uint32_t accesses) {
    uint32_t row = find(Table<Cell>{plan.cell_slots, plan.cells, MOST_ROWS, &used.cells, &used.lost_cells},
                        u64(sector) << ROW_BITS | site,
                        [&](Cell& cell) { cell.address = address >> SECTOR_SHIFT << SECTOR_SHIFT, cell.site = site; });
    if (row == NONE) return;
    atomicAdd(&plan.cells[row].accesses, accesses);
    atomicOr(&plan.cells[row].warps, 1u << own_thread() / 32);
}

INLINE void note_access(Plan& plan, Usage& used, u64 address, uint32_t site) {
    if (*static_cast<volatile u64*>(&used.accesses) > plan.most_accesses) return;
    u64 index = atomicAdd(&used.accesses, 1);
    if (index < plan.most_accesses) plan.accesses[index] = {address, own_block(), site, own_thread()};
}

// `warp` is the lanes that run the instruction together. They all come here, and each vote waits for all of them.
INLINE void record(State& state, uint32_t warp, u64 pc, u64 address, uint32_t size, Kind kind) {
    Plan& plan = state.plan;
    Usage& used = state.used;
    uint32_t span = span_of(plan, address);
    u64 key = (pc >> 4 & ((1ull << (44 - SPAN_BITS)) - 1)) << SPAN_BITS | span;
    uint32_t site = find(Table<Site>{state.site_slots, state.sites, MOST_ROWS, &used.sites, &used.lost_sites}, key,
                         [&](Site& row) { row.pc = pc, row.span = span, row.kind = kind, row.size = size; });
    Table<Range> ranges{state.range_slots, plan.ranges, uint32_t(plan.most_ranges), &used.ranges, &used.lost_ranges};
    uint32_t range = find(ranges, address >> RANGE_SHIFT, [&](Range& row) { row.number = address >> RANGE_SHIFT; });
    uint32_t sector = range * SECTORS_IN_RANGE + (address >> SECTOR_SHIFT) % SECTORS_IN_RANGE;
    uint32_t fresh = range == NONE ? 0 : touch(plan.touched + sector, address % 32, size);

    uint32_t peers = __match_any_sync(warp, site);
    uint32_t in_sector = __match_any_sync(warp, address >> SECTOR_SHIFT) & peers;
    uint32_t sectors = __popc(__ballot_sync(warp, leads(in_sector)) & peers);
    uint32_t in_word = __match_any_sync(warp, uint32_t(address)) & in_sector;
    uint32_t ideal = (__popc(__ballot_sync(warp, leads(in_word)) & peers) * size + 31) / 32;
    uint32_t new_bytes = 0, new_sectors = 0;
    if (__any_sync(warp, fresh)) {
        for (uint32_t bit = 0; bit < 6; ++bit) new_bytes += __popc(__ballot_sync(warp, fresh >> bit & 1) & peers) << bit;
        new_sectors = __popc(__ballot_sync(warp, fresh & 64) & peers);
    }
    uint32_t in_range = plan.counts_ranges ? __match_any_sync(warp, range) : 0;

    // Each lane adds one of the sums, so that they go as one request.
    for (uint32_t sum = __popc(peers & lanes_below()); sum < SUMS && site != NONE; sum += __popc(peers)) {
        uint32_t value = sum == INSTRUCTIONS    ? leads(peers) && (peers & warp & -warp)
                         : sum == ACCESSES      ? __popc(peers)
                         : sum == SECTORS       ? sectors
                         : sum == IDEAL_SECTORS ? ideal
                         : sum == NEW_BYTES     ? new_bytes
                                                : new_sectors;
        if (value) atomicAdd(&state.sites[site].sums[own_copy()][sum], value);
    }
    if (in_range && range != NONE && leads(in_range))
        atomicAdd(&plan.ranges[range].accesses[own_copy()].value, __popc(in_range));
    if (plan.blocks && leads(warp) && own_block() < MOST_BLOCKS) atomicAdd(plan.blocks + own_block(), 1);
    if (plan.accesses && site != NONE) note_access(plan, used, address, site);
    if (site != NONE && range != NONE && leads(in_sector)) {
        if (plan.owners) note_reuse(plan, used, plan.owners + sector, site, kind);
        if (plan.cells && own_block() == plan.chosen_block) note_cell(plan, used, address, sector, site, __popc(in_sector));
    }
    __syncwarp(warp);
}

}  // namespace

extern "C" __device__ __noinline__ SanitizerPatchResult chisel_access(void* state, uint64_t pc, void* address,
                                                                      uint32_t size, uint32_t flags, const void*) {
    uint32_t warp = __activemask();
    bool reads = flags & SANITIZER_MEMORY_DEVICE_FLAG_READ, writes = flags & SANITIZER_MEMORY_DEVICE_FLAG_WRITE;
    if (state && (reads || writes))
        record(*static_cast<State*>(state), warp, pc, u64(address), size, !writes ? LOAD : reads ? ATOMIC : STORE);
    return SANITIZER_PATCH_SUCCESS;
}

// cp.async. A lane without a source only fills its part of shared memory with zeros.
extern "C" __device__ __noinline__ SanitizerPatchResult chisel_copy(void* state, uint64_t pc, void* source, uint32_t,
                                                                    uint32_t size) {
    uint32_t all = __activemask(), warp = __ballot_sync(all, source != nullptr);
    if (state && source) record(*static_cast<State*>(state), warp, pc, u64(source), size, LOAD);
    __syncwarp(all);
    return SANITIZER_PATCH_SUCCESS;
}
