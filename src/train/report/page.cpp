#include "train/report/page.h"

#include <map>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "base/log.h"
#include "checkpoint/storage/checkpoint_folders.h"
#include "config/settings.h"
#include "config/shareable.h"
#include "train/report/chart.h"
#include "train/report/html.h"
#include "train/report/logs.h"

namespace braid::train {
namespace {

constexpr std::string_view kPagePrefix = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="generator" content="Braid">
)";
constexpr std::string_view kStyle =
#include "style.inc"
    ;
constexpr size_t kMaxSamples = 8;
constexpr double kMiB = 1 << 20;

struct ReportedRun {
  std::string name;
  Path folder;
  Json record;
  std::map<std::string, Series> metrics{};  // keyed by names such as train/loss

  // Null where an older release recorded nothing.
  Json recorded(const char* pointer) const { return record.value(Json::json_pointer(pointer), Json()); }
  const Series* find(const std::string& metric) const {
    return metrics.contains(metric) ? &metrics.at(metric) : nullptr;
  }
};
using ReportedRuns = std::vector<ReportedRun>;

ReportedRun read_run(const Path& folder) {
  if (!std::filesystem::exists(folder / checkpoint::kRecordFile))
    throw InputError("{} is not the output_dir of a run: it has no {}", folder, checkpoint::kRecordFile);
  const Path canonical_folder = std::filesystem::canonical(folder);
  ReportedRun run{canonical_folder.filename(), folder, read_json_object(folder / checkpoint::kRecordFile)};
  // Reports get shared, so they show no commands and no folder paths.
  for (const char* part : {"options", "plan"}) {
    if (!run.record.value(part, Json()).is_object()) continue;
    for (auto& [name, value] : run.record[part].get_ref<Json::object_t&>())
      value = config::shareable_value(name, value);
  }
  for (const auto& [group, log] :
       {std::pair{"train/", checkpoint::kMetricsFile}, {"eval/", checkpoint::kEvaluationsFile}}) {
    for_each_logged(folder / log, [&](int64_t step, const Json& line) {
      for (const auto& [name, value] : metrics_of(line))
        run.metrics[group + name].add({static_cast<double>(step), value});
    });
  }
  return run;
}

// Each cell is HTML. A row that is empty for every run is left out.
std::string table_row(std::string_view title, const ReportedRuns& runs, const auto& cell_of,
                      bool marks_difference = false) {
  std::vector<std::string> cells;
  std::ranges::transform(runs, std::back_inserter(cells), cell_of);
  if (std::ranges::all_of(cells, &std::string::empty)) return "";
  const bool differs = marks_difference && std::ranges::count(cells, cells[0]) < std::ssize(cells);
  return fmt::format("<tr{}><th>{}</th><td>{}</td></tr>\n", differs ? R"( class="differs")" : "", html::escape(title),
                     fmt::join(cells, "</td><td>"));
}

std::string table(const ReportedRuns& runs, const std::string& rows) {
  std::string head;
  for (size_t index = 0; index < runs.size(); ++index)
    head += fmt::format(R"(<th class="{}">{}</th>)", html::colour_class(index), html::escape(runs[index].name));
  return fmt::format(
      "<div class=\"wide\"><table><thead><tr><th></th>{}</tr></thead><tbody>\n{}</tbody></table></div>\n", head, rows);
}

std::string summary(const ReportedRuns& runs) {
  std::string rows;
  const auto recorded = [&](std::string_view title, const char* pointer) {
    rows += table_row(title, runs, [&](const ReportedRun& run) { return html::text_of(run.recorded(pointer)); });
  };
  const auto measured = [&](std::string_view title, const char* metric, const auto& describe) {
    rows += table_row(title, runs, [&](const ReportedRun& run) -> std::string {
      return run.find(metric) != nullptr ? describe(*run.find(metric), run) : "";
    });
  };
  const auto last = [](const Series& series, const ReportedRun&) { return fmt::format("{:.4f}", series.last().value); };
  recorded("Status", "/status");
  recorded("Model", "/options/model");
  recorded("Task", "/options/task");
  recorded("Left out by max_length", "/tokens_cut");
  measured("Steps", "train/tokens", [](const Series& series, const ReportedRun& run) {
    return fmt::format("{} of {}", series.last().step, html::text_of(run.recorded("/plan/steps")));
  });
  measured("Last loss", "train/loss", last);
  measured("Last reward", "train/reward", last);
  measured("Best evaluation loss", "eval/loss",
           [](const Series& series, const ReportedRun&) { return fmt::format("{:.4f}", series.min()); });
  measured("Best evaluation reward", "eval/reward",
           [](const Series& series, const ReportedRun&) { return fmt::format("{:.4f}", series.max()); });
  measured("Time", "train/step_seconds", [](const Series& series, const ReportedRun& run) {
    const double tokens = run.find("train/tokens") != nullptr ? run.find("train/tokens")->sum() : 0;
    return fmt::format("{}, at {:.0f} tokens a second", log::duration(series.sum()), tokens / series.sum());
  });
  measured("Peak memory", "train/peak_memory_bytes", [](const Series& series, const ReportedRun& run) {
    const Json predicted = run.recorded("/plan/predicted/peak_memory_bytes");
    return log::bytes(series.max()) + " measured" +
           (predicted.is_number() ? ", " + log::bytes(predicted) + " predicted" : "");
  });
  rows += table_row("Restarts", runs, [](const ReportedRun& run) {
    return run.recorded("/starts").empty() ? "" : std::to_string(run.recorded("/starts").size() - 1);
  });
  recorded("Precision", "/plan/precision");
  recorded("Device", "/plan/device");
  return table(runs, rows);
}

struct ChartSpec {
  const char* title;
  const char* metric;
  bool starts_at_zero = false;
  double unit = 1;
  const char* prediction = nullptr;
};

constexpr std::array kCharts{
    ChartSpec{"Loss", "train/loss"},
    ChartSpec{"Evaluation loss", "eval/loss"},
    ChartSpec{"Reward", "train/reward"},
    ChartSpec{"Evaluation reward", "eval/reward"},
    ChartSpec{"Evaluation answers that match exactly", "eval/exact_match", true},
    ChartSpec{"Preference accuracy", "train/accuracy", true},
    ChartSpec{"KL from the reference", "train/kl", true},
    ChartSpec{"Completion length, in tokens", "train/completion_length", true},
    ChartSpec{"Turns in an episode", "train/turns", true},
    ChartSpec{"Tool calls in an episode", "train/tool_calls", true},
    ChartSpec{"Tool calls that fail", "train/tool_failure_fraction", true},
    ChartSpec{"Speed, in tokens a second", "train/tokens_per_second", true},
    ChartSpec{"Peak memory in MiB, with the prediction dashed", "train/peak_memory_bytes", true, kMiB,
              "/plan/predicted/peak_memory_bytes"},
    ChartSpec{"Learning rate", "train/learning_rate", true},
    ChartSpec{"Gradient norm", "train/grad_norm", true},
};

std::string chart_of(const ChartSpec& spec, const ReportedRuns& runs) {
  Chart chart{spec.title, spec.starts_at_zero};
  for (size_t index = 0; index < runs.size(); ++index) {
    const ReportedRun& run = runs[index];
    const Series* series = run.find(spec.metric);
    if (series == nullptr) continue;
    std::vector<ChartPoint> points = series->points();
    for (ChartPoint& point : points) point.value /= spec.unit;
    chart.lines.push_back({index, run.name, std::move(points)});
    if (spec.prediction != nullptr && run.recorded(spec.prediction).is_number()) {
      const double level = run.recorded(spec.prediction).get<double>() / spec.unit;
      chart.lines.push_back({index, run.name + ", predicted", {{0, level}, {series->last().step, level}}, true});
    }
    const Json starts = run.recorded("/starts");
    for (size_t start = 1; start < starts.size(); ++start) chart.restarts.emplace_back(index, starts[start].at("step"));
  }
  return chart.to_html();
}

std::string heading_for(const ReportedRuns& runs, size_t index) {
  return runs.size() == 1
             ? ""
             : fmt::format("<h3 class=\"{}\">{}</h3>\n", html::colour_class(index), html::escape(runs[index].name));
}

std::string restarts(const ReportedRuns& runs) {
  std::string tables;
  for (size_t index = 0; index < runs.size(); ++index) {
    const Json starts = runs[index].recorded("/starts");
    if (starts.size() < 2) continue;
    tables += heading_for(runs, index) + "<table><tr><th>Started, in UTC</th><th>After step</th><th>Ranks</th></tr>\n";
    for (const Json& start : starts) {
      tables += fmt::format("<tr><td>{:%F %T}</td><td>{}</td><td>{}</td></tr>\n",
                            fmt::gmtime(start.at("time").get<std::time_t>()), html::text_of(start.at("step")),
                            html::text_of(start.at("ranks")));
    }
    tables += "</table>\n";
  }
  return tables.empty() ? ""
                        : "<h2>Restarts</h2>\n<p class=\"note\">The charts have them as dotted lines.</p>\n" + tables;
}

// Writes an episode's messages as text, with a line for each message and each call.
std::string episode_text(const Json& messages) {
  std::vector<std::string> lines;
  for (const Json& message : messages) {
    const std::string role = message.value("role", "");
    const Json given = message.value("content", Json(""));
    const std::string content = given.is_string() ? given.get<std::string>() : to_spaced_line(given);
    if (!content.empty() || !message.contains("tool_calls")) lines.push_back(fmt::format("{}: {}", role, content));
    for (const Json& call : message.value("tool_calls", Json())) {
      lines.push_back(fmt::format("{} calls {}", role, to_spaced_line(call.value("function", call))));
    }
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

// The media type is written here, so that a log cannot make the page load anything.
std::string thumbnails_of(const Json& line) {
  constexpr std::string_view kStart = "data:image/jpeg;base64,";
  std::string tags;
  for (const Json& image : line.value("images", Json::array())) {
    const Json* thumbnail = find_member(image, "thumbnail");
    const std::string url = thumbnail != nullptr ? html::text_of(*thumbnail) : "";
    // A report may be shared, so it names no folder.
    const Json* path = find_member(image, "path");
    const std::string name =
        path != nullptr && path->is_string() ? Path(path->get<std::string>()).filename() : "An image";
    if (url.starts_with(kStart)) tags += fmt::format("<img src=\"{}\" alt=\"{}\"> ", url, html::escape(name));
  }
  return tags.empty() ? "" : tags + "<br>";
}

// Returns a table of the first few samples of the last step that has any.
std::string samples_in(const Path& log) {
  std::vector<Json> lines;
  for_each_logged(log, [&](int64_t step, const Json& line) {
    if (!lines.empty() && lines[0]["step"] != step) lines.clear();
    if (lines.size() < kMaxSamples) lines.push_back(line);
  });
  if (lines.empty()) return "";
  for (Json& line : lines) {
    if (line.contains("messages"))
      line.update({{"prompt", episode_text(line["prompt_messages"])}, {"answer", episode_text(line["messages"])}});
  }
  std::vector<std::string> columns{"step", "prompt", "answer", "reference", "reward"};
  std::erase_if(columns, [&](const std::string& name) { return !lines[0].contains(name); });
  std::string rows;
  for (const Json& line : lines) {
    rows += "<tr>";
    for (const std::string& name : columns)
      rows +=
          "<td>" + (name == "prompt" ? thumbnails_of(line) : "") + html::text_of(line.value(name, Json())) + "</td>";
    rows += "</tr>\n";
  }
  return fmt::format("<div class=\"wide\"><table><tr><th>{}</th></tr>\n{}</table></div>\n",
                     fmt::join(columns, "</th><th>"), rows);
}

std::string samples(const ReportedRuns& runs, std::string_view title, const char* log) {
  std::string tables;
  for (size_t index = 0; index < runs.size(); ++index) {
    if (const std::string run_table = samples_in(runs[index].folder / log); !run_table.empty())
      tables += heading_for(runs, index) + run_table;
  }
  return tables.empty() ? "" : fmt::format("<h2>{}</h2>\n{}", title, tables);
}

// Returns a table of the options that differ from their default in any run. Layout options show the planned values.
std::string settings(const ReportedRuns& runs) {
  std::string rows;
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      const auto value_in = [&](const ReportedRun& run) {
        const Json planned =
            area.name == "Layout" ? run.recorded(fmt::format("/plan/{}", option.name).c_str()) : Json();
        return planned.is_null() ? run.recorded(fmt::format("/options/{}", option.name).c_str()) : planned;
      };
      const auto is_default = [&](const ReportedRun& run) {
        return value_in(run).is_null() || value_in(run) == config::option_value({}, option);
      };
      if ((option.commands & config::kTrain) == 0 || option.name == "output_dir" ||
          std::ranges::all_of(runs, is_default))
        continue;
      rows += table_row(option.name, runs, [&](const ReportedRun& run) { return html::text_of(value_in(run)); }, true);
    }
  }
  return table(runs, rows);
}

std::string page_of(const ReportedRuns& runs) {
  std::vector<std::string> names;
  std::ranges::transform(runs, std::back_inserter(names),
                         [](const ReportedRun& run) { return html::escape(run.name); });
  std::string legend;
  for (size_t index = 0; index < runs.size() && runs.size() > 1; ++index)
    legend += fmt::format("<p class=\"key {}\">{}</p>\n", html::colour_class(index), names[index]);
  std::string charts;
  for (const ChartSpec& spec : kCharts) charts += chart_of(spec, runs);
  return fmt::format(R"({0}<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{1}</title>
<style>
{2}</style>
</head>
<body>
<h1>{1}</h1>
{3}<h2>Charts</h2>
{9}<div class="charts">
{4}</div>
{5}{6}{7}<h2>Settings</h2>
{8}</body>
</html>
)",
                     kPagePrefix, fmt::join(names, ", "), kStyle, summary(runs), charts, restarts(runs),
                     samples(runs, "Sample answers", checkpoint::kSamplesFile),
                     samples(runs, "Sample rollouts", checkpoint::kCompletionsFile), settings(runs), legend);
}

}  // namespace

bool is_report(const Path& page) {
  return std::filesystem::is_regular_file(page) &&
         File(page, File::Mode::read).read_up_to(kPagePrefix.size()) == kPagePrefix;
}

void write_report(std::span<const Path> runs, const Path& page) {
  if (std::filesystem::exists(page) && !is_report(page))
    throw InputError("{} already exists, and is not a report that Braid wrote", page);
  try {
    ReportedRuns read;
    std::ranges::transform(runs, std::back_inserter(read), read_run);
    const ReportedRuns by_last_name = read;
    for (ReportedRun& run : read) {
      if (std::ranges::count(by_last_name, run.name, &ReportedRun::name) > 1) run.name = run.folder;
    }
    write_file_atomically(page, page_of(read));
  } catch (const Json::exception& error) {
    throw InputError("{}: {} is not as a run leaves it: {}", fmt::join(runs, " or "), checkpoint::kRecordFile,
                     error.what());
  }
}

}  // namespace braid::train
