#include "support/command.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr size_t MAX_ARGUMENTS = 64;
static constexpr unsigned TIMEOUT_SECONDS = 600;

static cJSON *owned_values; // owns every string and object that this file returns

static void free_owned_values(void) { cJSON_Delete(owned_values); }

static cJSON *take_ownership(cJSON *item) {
    if (!owned_values) {
        owned_values = cJSON_CreateArray();
        atexit(free_owned_values);
    }
    assert_true(cJSON_AddItemToArray(owned_values, item));
    return item;
}

static const char *read_and_close(FILE *file, size_t *size) {
    const off_t end = lseek(fileno(file), 0, SEEK_END);
    if (end < 0)
        fail_test(__FILE__, __LINE__, "cannot seek in the command's output");
    *size = (size_t)end;
    cJSON *owner = take_ownership(cJSON_CreateNull());
    owner->valuestring = calloc(*size + 1, 1);
    assert_int_equal(pread(fileno(file), owner->valuestring, *size, 0), *size);
    fclose(file);
    return owner->valuestring;
}

static const char *get_binary_path(void) {
    static char path[PATH_SIZE];
    const char *name = getenv("PRENORM");
    if (!name || !realpath(name, path))
        fail_test(__FILE__, __LINE__, "set PRENORM to the path of the prenorm binary");
    return path;
}

pid_t start_prenorm(invocation call, int input, int output, int error_output) {
    const char *arguments[MAX_ARGUMENTS] = {call.program ? call.program : get_binary_path()};
    for (size_t i = 0; call.arguments && call.arguments[i]; i++) {
        assert_true(i + 2 < MAX_ARGUMENTS);
        arguments[i + 1] = call.arguments[i];
    }
    const pid_t process = fork();
    assert_true(process >= 0);
    if (process > 0)
        return process;
    for (size_t i = 0; call.environment && call.environment[i]; i++)
        putenv((char *)call.environment[i]);
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(error_output, STDERR_FILENO);
    signal(SIGINT, SIG_DFL); // a shell's background job ignores it
    signal(SIGHUP, SIG_DFL); // as does a child of nohup
    alarm(TIMEOUT_SECONDS);
    if (!call.directory || chdir(call.directory) == 0)
        execv(arguments[0], (char *const *)arguments);
    _exit(127);
}

void create_pipe(int ends[2]) {
    assert_int_equal(pipe(ends), 0);
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
}

char read_last_byte(int descriptor) {
    char buffer[4096], last_byte = 0;
    for (ssize_t size; (size = read(descriptor, buffer, sizeof buffer)) > 0;)
        last_byte = buffer[size - 1];
    close(descriptor);
    return last_byte;
}

static int wait_with_usage(pid_t process, struct rusage *usage) {
    int status = 0;
    assert_int_equal(wait4(process, &status, 0, usage), process);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int wait_for_prenorm(pid_t process) { return wait_with_usage(process, nullptr); }

command_result run_invocation(invocation call) {
    FILE *in = tmpfile(), *out = tmpfile(), *err = tmpfile();
    if (!in || !out || !err)
        fail_test(__FILE__, __LINE__, "cannot create a temporary file");
    if (call.input) {
        const size_t size = call.input_size ? call.input_size : strlen(call.input);
        assert_int_equal(pwrite(fileno(in), call.input, size, 0), size);
    }
    const int output = call.output ? open(call.output, O_WRONLY | O_CREAT | O_TRUNC, 0600) : dup(fileno(out));
    if (output < 0)
        fail_test(__FILE__, __LINE__, "cannot open the command's output");
    struct rusage usage;
    command_result result = {};
    result.status = wait_with_usage(start_prenorm(call, fileno(in), output, fileno(err)), &usage);
    result.peak_kilobytes = usage.ru_maxrss;
    close(output);
    fclose(in);
    size_t err_size = 0;
    result.out = read_and_close(out, &result.out_size);
    result.err = read_and_close(err, &err_size);
    return result;
}

command_result run_shell(const char *directory, const char *script) {
    return run_invocation(
        (invocation){.program = "/bin/sh",
                     .arguments = STRING_ARRAY("-c", "prenorm() { \"$0\" \"$@\"; }; eval \"$1\"",
                                               get_binary_path(), script),
                     .directory = directory});
}

const cJSON *parse_output_line(command_result result, size_t index) {
    const char *line = result.out, *end = nullptr;
    for (size_t i = 0; i < index && strchr(line, '\n'); i++)
        line = strchr(line, '\n') + 1;
    cJSON *object = cJSON_ParseWithOpts(line, &end, false);
    if (!cJSON_IsObject(object) || *end != '\n')
        fail_test(__FILE__, __LINE__, "line %zu is not a JSON object: %.300s\n%s", index, line, result.err);
    return take_ownership(object);
}

const cJSON *parse_output_json(command_result result) {
    if (result.status != 0)
        fail_test(__FILE__, __LINE__, "exit status %d: %s", result.status, result.err);
    return parse_output_line(result, 0);
}

const cJSON *get_member(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!value)
        fail_test(__FILE__, __LINE__, "no \"%s\" in %.300s", key, cJSON_PrintUnformatted(object));
    return value;
}

double get_member_number(const cJSON *object, const char *key) {
    if (!cJSON_IsNumber(get_member(object, key)))
        fail_test(__FILE__, __LINE__, "\"%s\" is not a number", key);
    return get_member(object, key)->valuedouble;
}

const char *get_member_string(const cJSON *object, const char *key) {
    if (!cJSON_IsString(get_member(object, key)))
        fail_test(__FILE__, __LINE__, "\"%s\" is not a string", key);
    return get_member(object, key)->valuestring;
}

void check_command_fails(const char *file, int line, command_result result, int status,
                         const char *substring) {
    const char *newline = strchr(result.err, '\n');
    if (result.status != status || !strstr(result.err, substring) || !newline || newline[1])
        fail_test(file, line, "expected status %d and one line with \"%s\", got %d and: %s", status,
                  substring, result.status, result.err);
}
