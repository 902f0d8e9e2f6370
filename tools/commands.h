#pragma once

#include <string>
#include <vector>

// `braid`'s subcommands. Each takes the words after its name, and returns an exit status or throws.
namespace braid {

using Arguments = std::vector<std::string>;

int train_command(const Arguments& arguments);
int verify_command(const Arguments& arguments);
int eval_command(const Arguments& arguments);
int export_command(const Arguments& arguments);
int sample_command(const Arguments& arguments);
int chat_command(const Arguments& arguments);
int serve_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);
int schema_command(const Arguments& arguments);
int plan_command(const Arguments& arguments);
int status_command(const Arguments& arguments);

}  // namespace braid
