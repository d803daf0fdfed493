#include "base/cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"

typedef uint64_t limit_reader(const char *directory);

static FILE *open_proc_file(const char *root, const char *name) {
    char path[PATH_SIZE];
    return path_join(path, root, name, nullptr) == PN_OK ? fopen(path, "re") : nullptr;
}

static int read_numbers(const char *directory, const char *name, uint64_t numbers[2]) {
    char path[PATH_SIZE];
    return path_join(path, directory, name, nullptr) == PN_OK ? file_read_numbers(path, "", numbers) : 0;
}

static uint64_t read_cpu_limit(const char *directory) {
    uint64_t quota[2], period[2];
    if (read_numbers(directory, "cpu.max", quota) == 2 && quota[1])
        return divide_up(quota[0], quota[1]);
    if (read_numbers(directory, "cpu.cfs_quota_us", quota) &&
        read_numbers(directory, "cpu.cfs_period_us", period) && period[0])
        return divide_up(quota[0], period[0]);
    return UINT64_MAX;
}

static uint64_t read_memory_limit(const char *directory) {
    uint64_t limit[2];
    if (read_numbers(directory, "memory.max", limit) ||
        read_numbers(directory, "memory.limit_in_bytes", limit))
        return limit[0];
    return UINT64_MAX;
}

// Whether the comma-separated `list` contains `item`.
static bool list_contains(const char *list, const char *item) {
    const size_t length = strlen(item);
    while (strcspn(list, ",") != length || strncmp(list, item, length) != 0) {
        list = strchr(list, ',');
        if (!list)
            return false;
        list++;
    }
    return true;
}

// Finds this process's cgroup in the hierarchy of `controller`, which is "" for cgroup v2.
static bool find_cgroup_path(const char *root, const char *controller, char path[PATH_SIZE]) {
    FILE *file = open_proc_file(root, "proc/self/cgroup");
    if (!file)
        return false;
    bool is_found = false;
    for (char line[PATH_SIZE]; !is_found && fgets(line, sizeof line, file);) {
        char *rest = line; // "ID:CONTROLLERS:PATH"
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        is_found = rest && list_contains(controllers, controller);
        if (is_found)
            snprintf(path, PATH_SIZE, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return is_found;
}

// mountinfo writes spaces and backslashes as octal escapes, such as \040.
static void unescape_path(char *path) {
    for (; (path = strchr(path, '\\')) && strspn(path + 1, "01234567") >= 3; path++) {
        *path = (char)((path[1] - '0') << 6 | (path[2] - '0') << 3 | (path[3] - '0'));
        memmove(path + 1, path + 4, strlen(path + 4) + 1);
    }
}

// The lowest limit from this process's cgroup up to the mount point, for one line of mountinfo.
static uint64_t read_mount_limit(const char *root, const char *line, const char *controller,
                                 limit_reader *read_limit) {
    char mount_root[PATH_SIZE], mount_point[PATH_SIZE], options[256], path[PATH_SIZE];
    const char *type = strstr(line, " - cgroup");
    if (!type || sscanf(line, "%*s %*s %*s %4095s %4095s", mount_root, mount_point) != 2 ||
        sscanf(type, " - %*s %*s %255s", options) != 1)
        return UINT64_MAX;
    const bool is_v2 = type[strlen(" - cgroup")] == '2';
    if (!(is_v2 || list_contains(options, controller)) ||
        !find_cgroup_path(root, is_v2 ? "" : controller, path))
        return UINT64_MAX;
    unescape_path(mount_root);
    unescape_path(mount_point);

    // A container may mount only a subtree of the hierarchy.
    const size_t prefix_length = strcmp(mount_root, "/") == 0 ? 0 : strlen(mount_root);
    if (strncmp(path, mount_root, prefix_length) != 0 || (path[prefix_length] && path[prefix_length] != '/'))
        return UINT64_MAX;
    uint64_t limit = UINT64_MAX;
    for (char *relative_path = path + prefix_length;; *strrchr(relative_path, '/') = '\0') {
        char directory[3 * PATH_SIZE];
        snprintf(directory, sizeof directory, "%s%s%s", root, mount_point, relative_path);
        const uint64_t directory_limit = read_limit(directory);
        limit = directory_limit < limit ? directory_limit : limit;
        if (!*relative_path)
            return limit;
    }
}

static uint64_t read_lowest_limit(const char *root, const char *controller, limit_reader *read_limit) {
    uint64_t limit = UINT64_MAX;
    FILE *mounts = open_proc_file(root, "proc/self/mountinfo");
    if (!mounts)
        return limit;
    for (char line[PATH_SIZE]; fgets(line, sizeof line, mounts);) {
        const uint64_t mount_limit = read_mount_limit(root, line, controller, read_limit);
        limit = mount_limit < limit ? mount_limit : limit;
    }
    fclose(mounts);
    return limit;
}

uint64_t cgroup_read_cpu_limit(const char *root) { return read_lowest_limit(root, "cpu", read_cpu_limit); }

uint64_t cgroup_read_memory_limit(const char *root) {
    return read_lowest_limit(root, "memory", read_memory_limit);
}
