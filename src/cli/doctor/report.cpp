#include "cli/doctor/report.h"

#include <array>

#include <fmt/ranges.h>
#include <hwy/targets.h>
#include <torch/csrc/api/include/torch/version.h>

#include "base/json.h"
#include "base/log.h"
#include "cli/doctor/checks.h"
#include "hub/environment.h"
#include "launch/cpus.h"
#include "launch/gpus.h"

namespace braid::cli {
namespace {

const char* link_name(launch::GpuLink link) {
  constexpr std::array kNames{"PCIe", "NVLink", "xGMI"};
  return kNames[static_cast<int>(link)];
}

void add_cpus(Json& report) {
  const launch::Cpus cpus = launch::read_cpus();
  size_t threads = 0;
  for (const launch::Core& core : cpus.cores) threads += core.size();
  report["cpu"] = {{"model", cpus.model},
                   {"packages", cpus.packages},
                   {"cores", cpus.cores.size()},
                   {"threads", threads},
                   {"simd", hwy::TargetName(hwy::SupportedAndGeneratedTargets()[0])}};
  int64_t memory = 0;
  for (const launch::NumaNode& node : cpus.numa_nodes) {
    report["numa"].push_back({{"node", node.number}, {"cores", node.cores}, {"memory_bytes", node.memory_bytes}});
    memory += node.memory_bytes;
  }
  report["memory_bytes"] = memory;
}

void add_gpus(Json& report) {
  const std::vector<launch::Gpu> gpus = launch::read_gpus();
  report["gpus"] = Json::array();
  for (const launch::Gpu& gpu : gpus) {
    Json links;
    for (const launch::GpuLink link : gpu.links)
      links.push_back(links.size() == report["gpus"].size() ? "-" : link_name(link));
    report["gpus"].push_back({{"name", gpu.name}, {"memory_bytes", gpu.memory_bytes}, {"links", links}});
  }
  report["interconnect"] = gpus.size() > 1 ? Json(link_name(launch::interconnect(gpus))) : Json();
  // Report the environment variables that a single-node run would have.
  const auto hints = launch::gpu_env_defaults(gpus, {});
  launch::apply_env_defaults(hints);
  report["variables"] = Json::object();
  for (const auto& [name, hint] : hints) {
    if (const char* value = std::getenv(name.c_str())) report["variables"][name] = value;
  }
}

Json checks_to_json(const std::vector<Check>& checks, bool reasons) {
  Json all;
  for (const auto& [name, works, reason] : checks) {
    all[name]["works"] = works;
    if (reasons) all[name]["reason"] = reason;
  }
  return all;
}

}  // namespace

Json examine_machine(const std::string& version, bool reasons) {
  Json report{{"versions", {{"braid", version}, {"libtorch", TORCH_VERSION}}}};
  add_cpus(report);
  add_gpus(report);
  report["kernels"] = checks_to_json(check_kernels(), reasons);
  report["io"] = checks_to_json(check_io(), reasons);
  report["warnings"] = Json::array();
  // A Hub cache that does not exist is not in use, so it gets no warning.
  if (const Path cache = hub::read_environment().cache; std::filesystem::exists(cache)) {
    if (const auto warning = hub::slow_cache_warning(cache)) report["warnings"].push_back(*warning);
  }
  return report;
}

std::string format_report(const Json& report) {
  const auto text = [](const Json& value) { return value.is_string() ? value.get<std::string>() : to_line(value); };
  const Json& cpu = report["cpu"];
  std::string page =
      fmt::format("Braid {}, LibTorch {}\n\n", text(report["versions"]["braid"]), text(report["versions"]["libtorch"]));
  page += fmt::format("CPU      {}: {} and {} for this process, with {}\n", text(cpu["model"]),
                      log::counted(cpu["cores"], "core"), log::counted(cpu["threads"], "thread"), text(cpu["simd"]));
  page += fmt::format("Memory   {}\n", log::bytes(report["memory_bytes"]));
  for (const Json& node : report["numa"])
    page += fmt::format("NUMA {:<4}{}, {}\n", text(node["node"]), log::counted(node["cores"], "core"),
                        log::bytes(node["memory_bytes"]));
  if (report["gpus"].empty()) page += "GPU      none\n";
  for (int index = 0; const Json& gpu : report["gpus"]) {
    page += fmt::format("GPU {:<5}{}, {}; links: {}\n", index++, text(gpu["name"]), log::bytes(gpu["memory_bytes"]),
                        fmt::join(gpu["links"].get<std::vector<std::string>>(), " "));
  }
  for (const auto& [name, value] : report["variables"].items())
    page += fmt::format("         {}={}\n", name, text(value));
  for (const char* part : {"kernels", "io"}) {
    page += "\n";
    for (const auto& [name, check] : report[part].items()) {
      page += fmt::format("{:<5}{}{}\n", check["works"] == true ? "yes" : "no", name,
                          check.contains("reason") ? ": " + text(check["reason"]) : "");
    }
  }
  for (const Json& warning : report["warnings"]) page += fmt::format("\nwarning: {}\n", text(warning));
  return page;
}

}  // namespace braid::cli
