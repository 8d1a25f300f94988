#pragma once

#include <span>

#include "base/files.h"

namespace braid::train {

constexpr const char* kReportFile = "report.html";

// Writes one self-contained HTML page, with no scripts, about the runs in these folders. Throws an InputError if a
// folder holds no run, or if `page` exists and is not a Braid report.
void write_report(std::span<const Path> runs, const Path& page);

bool is_report(const Path& page);

}  // namespace braid::train
