#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "supervisor/cli/package/manual.h"

namespace supervise::manual {
namespace {

constexpr const char* closing_sections = R"(.SH SIGNALS
.TP
.BR SIGTERM ", " SIGUSR1 ", " SIGUSR2 ", " SIGHUP ", and any other fatal signal that can be caught"
Save, then exit 75. A Worker saves at its next step, and a wrapped trainer is sent SIGTERM.
.TP
\fBSIGINT\fR (Ctrl\-C)
The same with SIGINT, and exit 130. A second one kills at once.
.TP
\fBSIGTSTP\fR (Ctrl\-Z)
Suspends the ranks too.
.SH ENVIRONMENT
.TP
.B NO_COLOR
Turns colour off, as TERM=dumb does.
.TP
.B SUPERVISE_SECRET
What the nodes of a job share, in place of the run directory's secret. At least 16 characters.
.TP
.B SLURM_*
Place the nodes of a job that srun starts. SLURM_JOB_ID is part of the default run directory's hash.
.TP
.BR PET_* ", " PYTHON_EXEC
As for torchrun: defaults for its flags, and the Python that runs a script.
.PP
With \-n, each rank gets RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT and torchrun's other variables.
.SH FILES
.TP
.I .supervise/NAME\-HASH/
The run directory, unless \-\-run\-dir names another. It holds the following.
.TP
.I events.jsonl
The journal.
.TP
.I checkpoints/
The checkpoints of a trainer that links a Worker.
.TP
.I attempts/N/rank\-R.log
A rank's output.
.TP
.I previous/N/
A run that was set aside.
.SH EXAMPLES
.TP
.B supervise \-n 8 \-\-run\-dir run \-\- python train.py \-\-batch\-size 32
Start eight ranks, in torchrun's place. The same command resumes the run after a stop.
.TP
.B supervise \-\-dry\-run \-\-knob resume=\-\-resume \-\- python train.py
Show what would be adapted, and how the trainer would resume.
.TP
.B supervise status \-\-watch run
Follow a run.
.TP
.B supervise explain slurm\-123.out
Say why a job died.
.TP
.B supervise drill \-n 2 \-\- python train.py \-\-steps 200
Check that a short job resumes exactly.
.SH SEE ALSO
The full manual is installed in \fIshare/doc/supervise\fR.
)";

std::string roff(const std::string& text) {
  return R"(\&)" + replaced(replaced(replaced(text, "\\", R"(\e)"), "-", R"(\-)"), "`", R"(\(ga)");
}

std::string upper_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  return text;
}

std::string render(const Command& command) {
  std::string page;
  for (const Block& block : command.help) {
    if (block.kind == Block::Kind::entry) {
      page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(replaced(block.term, ",-", ", -")), roff(block.text));
    } else if (block.kind == Block::Kind::paragraph) {
      page += fmt::format(".PP\n{}\n", roff(block.text));
    } else if (command.name.empty()) {
      page += fmt::format(".SH {}\n", roff(upper_case(block.text)));
    }
  }
  return page;
}

/// The forms that each command's help shows.
std::string synopsis(const Manual& manual) {
  std::string page;
  const auto add = [&](const Command& command) {
    const auto form =
        std::ranges::find_if(command.help, [](const Block& block) { return block.term.starts_with("supervise "); });
    if (form != command.help.end()) page += roff(form->term) + '\n';
  };
  add(manual.main);
  std::ranges::for_each(manual.subcommands, add);
  return page;
}

}  // namespace

std::string man_page(const Manual& manual) {
  std::string page = fmt::format(R"(.TH SUPERVISE 1 "" "{}" "User Commands"
.nh
.ad l
.SH NAME
supervise \- a fault-tolerant training launcher
.SH SYNOPSIS
.nf
{}.fi
.SH DESCRIPTION
{}.SH SUBCOMMANDS
)",
                                 manual.version, synopsis(manual), render(manual.main));
  for (const Command& command : manual.subcommands)
    page += fmt::format(".SS {}\n{}", roff(command.name), render(command));
  return page + closing_sections;
}

}  // namespace supervise::manual
