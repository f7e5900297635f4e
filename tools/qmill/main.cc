#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "commands.h"
#include "qmill/ir/file.h"
#include "qmill/ir/threads.h"

namespace qmill::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

using Command = absl::Status (*)(const Arguments&);

std::string NotEmpty(const std::string& path) {
  return path.empty() ? "the path is empty" : "";
}

// Each text is NAME=VALUE, and `parse` says whether it could read the value.
template <typename Value, typename Parse>
void ParseNamed(const char* flag, const char* form,
                const std::vector<std::string>& texts, const Parse& parse,
                std::map<std::string, Value>& values) {
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    Value& value = values[text.substr(0, equals)] = {};
    if (equals == std::string::npos || !parse(text.substr(equals + 1), value))
      throw CLI::ValidationError(
          flag, absl::StrCat("expected ", form, ", not ", text));
  }
}

bool ParseSizes(const std::string& text, Ints& sizes) {
  for (const absl::string_view size :
       absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(size, &sizes.emplace_back()) || sizes.back() <= 0)
      return false;
  }
  return true;
}

bool ParseNumber(const std::string& text, double& value) {
  return absl::SimpleAtod(text, &value) && std::isfinite(value);
}

bool ParseName(const std::string& text, std::string& name) {
  name = text;
  return !name.empty();
}

void ParseFormatSettings(const std::vector<std::string>& texts,
                         OptionText& options) {
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos) {
      throw CLI::ValidationError("--set", "expected OPTION=VALUE, not " + text);
    }
    options.items.push_back(
        OptionText::Scalar(text.substr(0, equals), text.substr(equals + 1)));
  }
}

void RemoveDraftsOnSignals() {
  const auto end = [](int number) {
    RemoveDrafts();  // NOLINT(bugprone-signal-handler): it only unlinks.
    std::signal(number, SIG_DFL);
    std::raise(number);
  };
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    if (std::signal(number, end) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

class CommandLine {
 public:
  CommandLine() : app_("qmill: a quantizing neural-network compiler", "qmill") {
    app_.set_version_flag("--version", "qmill " QMILL_VERSION);
    app_.require_subcommand(1);

    CLI::App& compile =
        AddModelCommand("compile", "Quantize and partition a model", Compile);
    AddData(compile, "-c,--calibration", "Calibration data");
    compile
        .add_option("-p,--pipeline", arguments_.compile.pipeline,
                    "A built-in name or a YAML file")
        ->capture_default_str();
    compile
        .add_option(
            "--target-db", arguments_.compile.target_db,
            "Raise the precision of layers until outputs have this SQNR")
        ->check(CLI::Range(0.0, 300.0));
    AddSettings(compile);
    UseAllCores(compile);
    AddOutput(compile, "The .qm to write");
    AddJson(compile);

    CLI::App& run =
        AddModelCommand("run", "Run a model, and save its outputs", Run);
    AddData(run, "-i,--input", "Input data")->required();
    AddOutput(run, "The .npz to write");
    AddReference(run);
    AddDevice(run);
    run.add_option("--dump", arguments_.dump,
                   "Also save the tensors that match a pattern");

    CLI::App& eval = AddModelCommand("eval", "Measure accuracy", Eval);
    AddData(eval, "-d,--data", "Evaluation data")->required();
    eval.add_option("--against", arguments_.against, "A model to compare with");
    AddReference(eval);
    eval.add_flag("--check-regions", arguments_.setup.check_regions,
                  "Fail at the first region that differs from the host's")
        ->needs(AddDevice(eval));
    AddJson(eval);

    CLI::App& report = AddModelCommand(
        "report", "Write a page that shows where accuracy is lost", Report);
    AddData(report, "-d,--data", "Evaluation data")->required();
    report.add_option("--against", arguments_.against, "The float model")
        ->required();
    AddOutput(report, "The .html to write");
    report.add_option("--annotated", arguments_.annotated,
                      "Also write a .qm with each layer's errors attached");

    CLI::App& bench = AddModelCommand("bench", "Measure latency", Bench);
    bench.add_option("--seconds", arguments_.seconds, "How long to run")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    bench.add_flag("--profile", arguments_.profile,
                   "Also give each step's time, share of peak and kernel");
    AddDevice(bench);
    AddJson(bench);

    AddJson(AddModelCommand(
        "inspect", "Show what a model holds, and where it runs", Inspect));

    CLI::App& convert =
        AddModelCommand("export", "Write a model in another format", Export);
    convert
        .add_option("-f,--format", arguments_.format,
                    "See 'qmill list formats'")
        ->required();
    AddOutput(convert, "The file or folder to write");
    AddFormatOptions(convert);
    AddFormatFlag(convert, "--tosa-version", "version", "TOSA: 1.0 or 0.80");
    AddFormatFlag(convert, "--channels-last", "channels_last",
                  "TFLite: make NCHW images NHWC: inputs, outputs or both");
    AddFormatFlag(convert, "--name", "name", "C: the files' name and prefix");
    AddFormatFlag(convert, "--kernels", "kernels", "C: builtin or cmsis-nn");
    AddFormatFlag(convert, "--cpu", "cpu", "C: the core, such as cortex-m4");
    AddFormatFlag(convert, "--ram", "ram",
                  "C: the arena's budget, such as 64K");

    CLI::App& opt =
        AddModelCommand("opt", "Run passes, and print text IR", Opt);
    AddList(opt, "--passes", arguments_.passes, "See 'qmill list passes'")
        ->delimiter(',');
    AddData(opt, "-c,--calibration", "Calibration data");
    AddSettings(opt);
    UseAllCores(opt);

    CLI::App& check = AddCommand(
        "check-backend", "Compare a device with the host on random layers",
        CheckBackend);
    check
        .add_option("NAME", arguments_.topic, "A device, or a backend with one")
        ->required();
    check.add_option("--seed", arguments_.check.seed, "Picks the layers")
        ->capture_default_str();
    check.add_option("--count", arguments_.check.count, "How many layers")
        ->capture_default_str();
    check
        .add_option("-o,--output", arguments_.check.output,
                    "The .qmir to write for a failure")
        ->check(NotEmpty)
        ->capture_default_str();
    AddList(check, "--set", arguments_.check.settings,
            "Set an option: partition.OPTION=VALUE");

    AddCommand("list", "List what is built in or loaded", List)
        .add_option("TOPIC", arguments_.topic)
        ->check(CLI::IsMember(
            {"ops", "passes", "backends", "devices", "formats", "pipelines"}))
        ->required();
  }

  int Main(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      ReadOptions& read = arguments_.setup.read;
      ParseNamed("--shape", "NAME=1,3,224,224", shapes_, ParseSizes,
                 read.shapes);
      ParseNamed("--dim", "NAME=32,128", dims_, ParseSizes, read.dims);
      ParseNamed("--state", "INPUT=OUTPUT", states_, ParseName, read.states);
      ParseNamed("--bind", "NAME=NUMBER", bindings_, ParseNumber,
                 read.bindings);
      ParseNamed("--fill", "NAME=NUMBER", fills_, ParseNumber,
                 arguments_.setup.data.fills);
      ParseFormatSettings(format_settings_, arguments_.format_options);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kWrongUsage;
    }
    RemoveDraftsOnSignals();
    absl::Status status = Guarded([&] { return command_(arguments_); });
    if (status.ok() && !std::cout.flush())
      status = Invalid("cannot write to stdout");
    if (status.ok()) return 0;
    std::cerr << "error: " << status.message() << "\n";
    return kFailure;
  }

 private:
  // A flag that may be repeated, and takes one argument each time.
  template <typename List>
  static CLI::Option* AddList(CLI::App& command, const char* flag, List& list,
                              const char* help) {
    return command.add_option(flag, list, help)->allow_extra_args(false);
  }

  CLI::App& AddCommand(const char* name, const char* help, Command function) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.callback([this, function] { command_ = function; });
    AddList(command, "--plugin", arguments_.setup.plugins,
            "Load a plugin, by name or path");
    command
        .add_option("--threads", arguments_.setup.threads, "Threads to run on")
        ->check(CLI::Range(1, 1024))
        ->capture_default_str();
    return command;
  }

  CLI::App& AddModelCommand(const char* name, const char* help,
                            Command function) {
    CLI::App& command = AddCommand(name, help, function);
    command
        .add_option("MODEL", arguments_.model,
                    "A .onnx, .tflite, .tosa, .qm or .qmir file")
        ->required();
    AddList(command, "--shape", shapes_, "An input's shape: NAME=1,3,224,224");
    AddList(command, "--dim", dims_,
            "A symbolic size; each value is an entry point: NAME=32,128");
    AddList(command, "--state", states_,
            "Feed an output back to an input; * pairs names: INPUT=OUTPUT");
    AddList(command, "--bind", bindings_,
            "Make an input a constant: NAME=VALUE");
    AddList(command, "--outputs", arguments_.setup.read.outputs,
            "Cut the graph at these tensors")
        ->delimiter(',');
    command.add_option("--signature", arguments_.setup.read.signature,
                       "TFLite: the signatures to read, between commas");
    command
        .add_option("--max-detections", arguments_.setup.read.max_detections,
                    "ONNX: the most rows of a NonMaxSuppression")
        ->check(CLI::Range(1, 1 << 24))
        ->capture_default_str();
    return command;
  }

  CLI::Option* AddData(CLI::App& command, const char* flag,
                       const std::string& help) {
    CLI::Option* data =
        command
            .add_option(
                flag, arguments_.data,
                help + ": arrays, images, sound, CSV or raw bytes, or a folder")
            ->check(NotEmpty);
    AddList(command, "--fill", fills_,
            "An input that the data lacks: NAME=VALUE");
    ImageOptions& images = arguments_.setup.data.images;
    AddList(command, "--mean", images.normalization.mean,
            "Subtract from the data; pixels are 0..255")
        ->delimiter(',');
    AddList(command, "--std", images.normalization.deviation, "Then divide")
        ->delimiter(',');
    command.add_flag("--bgr", images.bgr, "Images: the model wants BGR");
    command.add_option("--resize", images.resize, "Images: how to fit them")
        ->check(CLI::IsMember(ImageFit::Modes()))
        ->capture_default_str();
    command
        .add_option("--interpolation", images.interpolation,
                    "Images: whose bilinear resizing to follow")
        ->check(CLI::IsMember({"pillow", "opencv"}))
        ->capture_default_str();
    command.add_option("--raw-type", arguments_.setup.data.raw_type,
                       "Raw bytes: their type, if not the input's");
    return data;
  }

  // `--set` reaches the options of any format, a plugin's too.
  void AddFormatOptions(CLI::App& command) {
    AddList(command, "--set", format_settings_,
            "Set an option of the format: OPTION=VALUE");
  }
  // A flag that is short for `--set OPTION=VALUE`.
  void AddFormatFlag(CLI::App& command, const char* flag,
                     const std::string& option, const char* help) {
    command.add_option_function<std::string>(
        flag,
        [this, option](const std::string& value) {
          arguments_.format_options.items.push_back(
              OptionText::Scalar(option, value));
        },
        help);
  }

  // Makes that the default of --threads.
  void UseAllCores(CLI::App& command) {
    command.get_option("--threads")->default_str("all cores");
    command.preparse_callback(
        [this](size_t) { arguments_.setup.threads = CountUsableCores(); });
  }

  void AddSettings(CLI::App& command) {
    AddList(command, "--set", arguments_.compile.settings,
            "Set an option: PASS.OPTION=VALUE");
  }
  void AddOutput(CLI::App& command, const char* help) {
    command.add_option("-o,--output", arguments_.output, help)
        ->required()
        ->check(NotEmpty);
  }
  void AddReference(CLI::App& command) {
    command.add_flag("--reference", arguments_.setup.reference,
                     "Use the plain evaluator");
  }
  CLI::Option* AddDevice(CLI::App& command) {
    return command.add_option("--device", arguments_.setup.device,
                              "Run regions there; see 'qmill list devices'");
  }
  void AddJson(CLI::App& command) {
    command.add_flag("--json", arguments_.json, "Print JSON");
  }

  CLI::App app_;
  Arguments arguments_;
  std::vector<std::string> shapes_;
  std::vector<std::string> dims_;
  std::vector<std::string> states_;
  std::vector<std::string> bindings_;
  std::vector<std::string> fills_;
  std::vector<std::string> format_settings_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace qmill::cli

// Only a mistake in a flag's definition throws.
// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
#ifdef M_MXFAST
  // glibc's fast bins put off merging the many small blocks of a large graph
  // until they have left the cache.
  mallopt(M_MXFAST, 0);
#endif
  return qmill::cli::CommandLine().Main(argc, argv);
}
