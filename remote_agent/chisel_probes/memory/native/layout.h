// What the host and the patch share. All of it lives on the GPU for the length of one launch.
#pragma once
#include <stdint.h>

using u64 = unsigned long long;

constexpr uint32_t RANGE_SHIFT = 21, SECTOR_SHIFT = 5;
constexpr uint32_t SECTORS_IN_RANGE = 1u << (RANGE_SHIFT - SECTOR_SHIFT);
// Keys have 44 bits, which these limits share out.
constexpr uint32_t ROW_BITS = 14, MOST_ROWS = 1u << ROW_BITS, SLOTS = 2 * MOST_ROWS;
constexpr uint32_t SPAN_BITS = 18, MOST_SPANS = 1u << SPAN_BITS;
constexpr uint32_t MOST_BLOCKS = 1u << 16;
// Multiprocessors spread their sums over copies of a counter, as one address takes one atomic at a time.
constexpr uint32_t COPIES = 16;

enum Kind : uint32_t { LOAD, STORE, ATOMIC };
enum Scope : uint32_t { SAME_WARP, SAME_BLOCK, OTHER_BLOCK };
enum Sum { INSTRUCTIONS, ACCESSES, SECTORS, IDEAL_SECTORS, NEW_BYTES, NEW_SECTORS, SUMS };

struct alignas(32) Counter {
    u64 value;
};

// One instruction's accesses to one span of addresses.
struct alignas(64) Site {
    u64 sums[COPIES][8];
    u64 pc;
    uint32_t span, kind, size;
};

// 2 MB of addresses. Its row's number is also its place in the shadows.
struct Range {
    Counter accesses[COPIES];
    u64 number;
};

// One site's accesses to one sector, from the chosen block.
struct Cell {
    u64 address, accesses;
    uint32_t site, warps;  // a bit for each
};

// Sectors that one site read after another had brought them in, or written them.
struct Edge {
    Counter sectors[COPIES];
    uint32_t from, to, scope;
};

struct Access {
    u64 address, block;
    uint32_t site, thread;
};

struct alignas(128) Usage {
    uint32_t sites, ranges, cells, edges;
    uint32_t lost_sites, lost_ranges, lost_cells, lost_edges;  // not zero once a table was full
    u64 accesses;
};

// A null pointer turns its probe off. It has no padding, so that two can be compared as bytes.
struct Plan {
    const u64* starts;  // of the spans, in order; the first is 0
    uint32_t spans, counts_ranges;
    Range* ranges;
    u64 most_ranges;
    uint32_t* touched;  // for each sector, a bit for each byte
    u64* owners;        // for each sector, who last wrote it, or else first read it
    Edge* edges;
    Cell* cells;
    u64 *edge_slots, *cell_slots;
    u64 chosen_block;
    u64* blocks;
    Access* accesses;
    u64 most_accesses;
};

// What the patch is given. Each call to the driver costs a launch about 10 us, so what every launch needs
// is in one piece: cleared from `site_slots` on, and read from `used` on, up to the last site in use.
struct State {
    Plan plan;
    alignas(128) u64 site_slots[SLOTS];
    u64 range_slots[SLOTS];
    Usage used;
    Site sites[MOST_ROWS];
};
