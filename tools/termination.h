// Handling SIGINT, SIGTERM, SIGHUP and SIGPIPE, so that they leave no temporary file and no partial record.
// Only the main thread calls these functions.
#pragma once

// The process still dies from the signal. One that the parent ignores stays ignored, except SIGPIPE.
void termination_install_handlers(void);

// Between these two calls, which may nest, a signal stays pending for up to TERMINATION_TIMEOUT_SECONDS.
constexpr unsigned TERMINATION_TIMEOUT_SECONDS = 5;
void termination_defer(void);
void termination_resume(void);
bool termination_is_pending(void);

typedef struct temporary_file {
    const char *path;
    struct temporary_file *next;
} temporary_file;

// A signal removes every registered file. Call these while termination is deferred.
void termination_register_file(temporary_file *file);
void termination_unregister_file(const temporary_file *file);
