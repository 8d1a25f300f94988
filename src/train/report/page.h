#pragma once

#include <span>

#include "base/files.h"

namespace braid::train {

constexpr const char* kReportFile = "report.html";

// Writes one page about the runs in these folders, which needs no other file and runs no script. An InputError if one
// holds no run, or if `page` is another's file.
void write_report(std::span<const Path> runs, const Path& page);

bool is_report(const Path& page);

}  // namespace braid::train
