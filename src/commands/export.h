#pragma once

#include "commands/command.h"

namespace burnish {

enum class ExportFormat : uint8_t { kMerged, kNf4, kGguf, kGgufLora };

struct ExportOptions {
  ExportFormat format = ExportFormat::kMerged;
  std::string quantization = "auto";  // or the name of a GgufMix
  fs::path output;
  uint64_t shard_bytes = 5'000'000'000;
  uint64_t seed = 42;
  Json generation_changes = Json::object();  // to the model's generation_config.json
  bool dry_run = false;                      // checks and plans; fetches no weights, and writes nothing

  bool is_gguf() const { return format == ExportFormat::kGguf || format == ExportFormat::kGgufLora; }
};

struct ExportResult {
  std::string format;
  std::string quantization;
  std::string base;
  bool four_bit_base = false;  // whether the adapter was added to NF4's values
  std::optional<fs::path> adapter;
  fs::path output;
  std::optional<fs::path> gguf;
  std::optional<fs::path> mmproj;  // the vision tower
  std::optional<fs::path> modelfile;
  int64_t parameters = 0;
  uint64_t bytes = 0;         // of the weights' files
  uint64_t memory_bytes = 0;  // the process at its peak: planned in a dry run, and else measured
  double seconds = 0;
  bool dry_run = false;

  Json to_json() const;
};

// Also warns of the keys that were set, and that only training or generation reads.
ExportOptions read_export_options(const Settings& settings, const Log& log);

// Works on the host, from the files of the model and the adapter: no backend is started. The output appears
// whole or not at all.
ExportResult run_export(const ModelOptions& model, const ExportOptions& options,
                        const JobCallbacks& callbacks);

extern const Command kExportCommand;

}  // namespace burnish
