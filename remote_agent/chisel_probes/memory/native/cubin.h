// Reads what the tracer needs from a module's ELF image.
#pragma once
#include <elf.h>
#include <string.h>

#include <map>
#include <string>

struct Cubin {
    // For each function, what it reaches global memory through that the patching API cannot see, if anything.
    std::map<std::string, std::string> functions;
    bool has_lines = false;
};

// By the low 12 bits of an instruction, as nvdisasm -hex shows them for sm_80 to sm_120.
inline std::string unseen_accesses(const char* code, size_t size, int major) {
    const char* found = "";
    for (size_t offset = 0; offset + 16 <= size; offset += 16) {
        uint16_t word;
        memcpy(&word, code + offset, sizeof word);
        switch (word & 0xfff) {
            case 0x5b4: case 0x3b4: case 0x3b5: case 0x3b6: case 0x3ba: case 0x3bb:
                if (major >= 9) return "tma";
                break;
            case 0xb60: case 0xf60: case 0xb66: case 0xf66: case 0xb99: case 0xf99: case 0xb9d: case 0xf9d:
                found = "texture";
        }
    }
    return found;
}

inline Cubin read_cubin(const char* image, size_t size, int major) {
    Cubin cubin;
    if (!image || size < sizeof(Elf64_Ehdr) || memcmp(image, ELFMAG, SELFMAG)) return cubin;
    auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
    if (header.e_shstrndx >= header.e_shnum || header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) > size) return cubin;
    auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header.e_shoff);
    for (const Elf64_Shdr* section = sections; section < sections + header.e_shnum; ++section) {
        size_t at = sections[header.e_shstrndx].sh_offset + section->sh_name;
        if (at >= size || section->sh_offset + section->sh_size > size) continue;
        std::string name(image + at, strnlen(image + at, size - at));
        cubin.has_lines |= name == ".debug_line" && section->sh_size;
        if (name.rfind(".text.", 0) == 0)
            cubin.functions[name.substr(6)] = unseen_accesses(image + section->sh_offset, section->sh_size, major);
    }
    return cubin;
}
