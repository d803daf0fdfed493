#include "termination.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/memory.h"

// The handler may run on any thread. It writes pending_signal and then reads defer_depth, and the main thread
// does the reverse, so at least one of them sees the other's write.
static atomic_int pending_signal, defer_depth;
static temporary_file *temporary_files;

static void terminate_process(int) {
    for (const temporary_file *file = temporary_files; file; file = file->next)
        unlink(file->path);
    signal(pending_signal, SIG_DFL);
    raise(pending_signal);
    _exit(128 + pending_signal); // a container's PID 1 survives the default action
}

static void handle_signal(int signal_number) {
    int no_signal = 0;
    if (!atomic_compare_exchange_strong(&pending_signal, &no_signal, signal_number))
        return;
    if (defer_depth == 0)
        terminate_process(0);
    // A pipe that is never drained must not block termination.
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = terminate_process}, nullptr);
    alarm(TERMINATION_TIMEOUT_SECONDS);
}

void termination_install_handlers(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    const struct sigaction action = {.sa_handler = handle_signal, .sa_flags = SA_RESTART | SA_NODEFER};
    for (size_t i = 0; i < COUNT(signals); i++) {
        struct sigaction inherited;
        sigaction(signals[i], nullptr, &inherited);
        if (inherited.sa_handler != SIG_IGN || signals[i] == SIGPIPE)
            sigaction(signals[i], &action, nullptr);
    }
}

bool termination_is_pending(void) { return pending_signal != 0; }

void termination_defer(void) {
    if (defer_depth++ == 0 && termination_is_pending())
        terminate_process(0);
}

void termination_resume(void) {
    if (--defer_depth == 0 && termination_is_pending())
        terminate_process(0);
}

void termination_register_file(temporary_file *file) {
    file->next = temporary_files;
    temporary_files = file;
}

void termination_unregister_file(const temporary_file *file) {
    temporary_file **link = &temporary_files;
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
}
