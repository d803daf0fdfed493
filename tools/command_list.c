// The commands, in the order of the help.
#include "command.h"

const command *const commands[] = {
    &generate_command,   &score_command,        &embed_command,   &fill_command,    &classify_command,
    &tokenize_command,   &inspect_command,      &compare_command, &profile_command, &bench_model_command,
    &bench_norm_command, &bench_limits_command, &pull_command,    nullptr,
};
