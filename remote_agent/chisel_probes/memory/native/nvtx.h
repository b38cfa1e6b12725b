// Follows the NVTX ranges of the name that --range gives. One is open for every thread, as backward() needs.
#pragma once
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <map>
#include <set>
#include <vector>

#include "log.h"

namespace nvtx {

inline std::atomic<int> open_ranges{0};
inline std::atomic<uint64_t> last_id{0};

inline bool is_wanted(const char* name) {
    static const std::string& wanted = *new std::string(setting("RANGE"));
    return name && wanted == name;
}

inline const char* name_of(const nvtxEventAttributes_t* event) {
    if (event && event->messageType == NVTX_MESSAGE_TYPE_ASCII) return event->message.ascii;
    bool is_registered = event && event->messageType == NVTX_MESSAGE_TYPE_REGISTERED;
    return is_registered ? reinterpret_cast<const char*>(event->message.registered) : nullptr;
}

// Each domain of each thread has its own stack.
inline std::vector<bool>& stack(nvtxDomainHandle_t domain) {
    thread_local auto* stacks = new std::map<nvtxDomainHandle_t, std::vector<bool>>;
    return (*stacks)[domain];
}

inline int push(nvtxDomainHandle_t domain, const char* name) {
    stack(domain).push_back(is_wanted(name));
    open_ranges += stack(domain).back();
    return stack(domain).size() - 1;
}

inline int pop(nvtxDomainHandle_t domain) {
    if (stack(domain).empty()) return -1;
    open_ranges -= stack(domain).back();
    stack(domain).pop_back();
    return stack(domain).size();
}

// The id's lowest bit says whether the range is wanted.
inline nvtxRangeId_t start(const char* name) { return open_ranges += is_wanted(name), ++last_id << 1 | is_wanted(name); }
inline void end(nvtxRangeId_t id) { open_ranges -= id & 1; }

inline const char* kept(const char* text) {
    Lock lock(the<std::mutex>());
    return the<std::set<std::string>>().insert(text ? text : "").first->c_str();
}

template <class Function>
void set(NvtxFunctionTable table, int id, Function* function) {
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
}

}  // namespace nvtx

EXPORTED int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t tables) {
    using namespace nvtx;
    using Domain = nvtxDomainHandle_t;
    using Attributes = const nvtxEventAttributes_t*;
    auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(tables(NVTX_ETID_CALLBACKS));
    NvtxFunctionTable core, domains;
    unsigned size;
    if (!callbacks || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &core, &size) ||
        !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &domains, &size))
        return 0;
    set(core, NVTX_CBID_CORE_RangePushA, +[](const char* name) { return push(nullptr, name); });
    set(core, NVTX_CBID_CORE_RangePushW, +[](const wchar_t*) { return push(nullptr, nullptr); });
    set(core, NVTX_CBID_CORE_RangePushEx, +[](Attributes event) { return push(nullptr, name_of(event)); });
    set(core, NVTX_CBID_CORE_RangePop, +[] { return pop(nullptr); });
    set(core, NVTX_CBID_CORE_RangeStartA, start);
    set(core, NVTX_CBID_CORE_RangeStartEx, +[](Attributes event) { return start(name_of(event)); });
    set(core, NVTX_CBID_CORE_RangeEnd, end);
    set(domains, NVTX_CBID_CORE2_DomainCreateA, kept);
    set(domains, NVTX_CBID_CORE2_DomainRegisterStringA, +[](Domain, const char* text) { return kept(text); });
    set(domains, NVTX_CBID_CORE2_DomainRangePushEx, +[](Domain own, Attributes event) { return push(own, name_of(event)); });
    set(domains, NVTX_CBID_CORE2_DomainRangePop, pop);
    set(domains, NVTX_CBID_CORE2_DomainRangeStartEx, +[](Domain, Attributes event) { return start(name_of(event)); });
    set(domains, NVTX_CBID_CORE2_DomainRangeEnd, +[](Domain, nvtxRangeId_t id) { end(id); });
    return 1;
}
