// The process's log: one JSON object a line, written at once, so that a crash loses nothing that came before it.
#pragma once
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <initializer_list>
#include <mutex>
#include <string>

#define EXPORTED extern "C" __attribute__((visibility("default")))

using Lock = std::lock_guard<std::mutex>;

// The one T. It is never destroyed, since CUDA calls in after the exit handlers have run.
template <class T>
T& the() {
    static T* one = new T;
    return *one;
}

inline std::string setting(const char* name) {
    const char* value = getenv((std::string("CHISEL_MEMORY_") + name).c_str());
    return value ? value : "";
}

inline int64_t number_setting(const char* name) { return atoll(setting(name).c_str()); }

inline int64_t now_ns() {
    timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

// A JSON array of numbers, or of such arrays.
class List {
   public:
    List& add(int64_t number) { return append(std::to_string(number)); }
    List& add(std::initializer_list<uint64_t> numbers) {
        List row;
        for (uint64_t number : numbers) row.add(int64_t(number));
        return append(row.text());
    }
    List& append(const std::string& json) { return items_ += (items_.empty() ? "" : ",") + json, *this; }
    std::string text() const { return "[" + items_ + "]"; }

   private:
    std::string items_;
};

inline std::string quoted(const std::string& text) {
    std::string json = "\"";
    for (unsigned char letter : text) {
        char escape[8];
        snprintf(escape, sizeof escape, letter < 32 || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
        json += escape;
    }
    return json + '"';
}

class Event {
   public:
    explicit Event(const char* kind) : text_("{\"event\":" + quoted(kind)) {}
    Event& set(const char* key, int64_t number) { return append(key, std::to_string(number)); }
    Event& set(const char* key, const std::string& text) { return append(key, quoted(text)); }
    Event& set(const char* key, const List& list) { return append(key, list.text()); }
    std::string line() const { return text_ + "}\n"; }

   private:
    Event& append(const char* key, const std::string& json) { return text_ += ",\"" + (key + ("\":" + json)), *this; }
    std::string text_;
};

class Log {
   public:
    static constexpr size_t MOST_BYTES = 96 << 20;

    // Past its size, the log takes only what is `vital`.
    void write(const Event& event, bool vital = false) {
        Lock lock(mutex_);
        if (owner_ != getpid()) {
            owner_ = getpid(), bytes_ = 0;
            std::string path = setting("FOLDER") + "/" + std::to_string(owner_) + ".jsonl";
            file_ = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
            put(Event("process").set("pid", owner_).set("time_ns", now_ns()).line());
        }
        bool was_full = is_full();
        if (was_full && !vital) return;
        put(event.line());
        if (is_full() && !was_full) put(Event("full").set("time_ns", now_ns()).line());
    }

    void problem(const std::string& text) { write(Event("problem").set("text", text), problems_++ < 20); }
    bool is_full() const { return bytes_ > MOST_BYTES; }
    size_t bytes() const { return bytes_; }

   private:
    void put(const std::string& line) {
        for (size_t done = 0; done < line.size();) {
            ssize_t written = ::write(file_, line.data() + done, line.size() - done);
            if (written <= 0) break;
            done += written;
        }
        bytes_ += line.size();
    }

    std::mutex mutex_;
    pid_t owner_ = 0;
    int file_ = -1;
    std::atomic<size_t> bytes_{0}, problems_{0};
};
