// cgroup limits and the CPU topology, read from mock /proc and /sys trees in the kernel's formats.
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/cpu_topology.h"
#include "support/test.h"

#define V2_MOUNT "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"

// Creates a tree from paths and contents, which alternate.
#define CREATE_TREE(...) create_tree((const char *const[]){__VA_ARGS__, nullptr})
static const char *create_tree(const char *const *files) {
    const char *root = create_temp_directory();
    for (; *files; files += 2) {
        char path[PATH_SIZE];
        assert_ok(path_join(path, root, files[0], &error));
        for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
            *slash = '\0';
            assert_true(is_directory(path) || mkdir(path, 0700) == 0);
        }
        write_file(root, files[0], files[1], strlen(files[1]));
    }
    return root;
}

static void assert_limits(const char *root, uint64_t cpu_count, uint64_t byte_count) {
    assert_int_equal(cgroup_read_cpu_limit(root), cpu_count);
    assert_int_equal(cgroup_read_memory_limit(root), byte_count);
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a file's lines are adjacent literals
// clang-format off
TEST(v2_takes_lowest_limit_of_cgroup_and_ancestors) {
    assert_limits(CREATE_TREE(
        "proc/self/cgroup",                          "0::/slurm/job/step\n",
        "proc/self/mountinfo",                       "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT,
        "sys/fs/cgroup/slurm/cpu.max",               "250000 100000\n",
        "sys/fs/cgroup/slurm/memory.max",            "9000000000\n",
        "sys/fs/cgroup/slurm/job/cpu.max",           "800000 100000\n",
        "sys/fs/cgroup/slurm/job/memory.max",        "max\n",
        "sys/fs/cgroup/slurm/job/step/cpu.max",      "max 100000\n",
        "sys/fs/cgroup/slurm/job/step/memory.max",   "5000000000\n",
        "sys/fs/cgroup/slurm/job/sibling/cpu.max",   "100000 100000\n"), 3, 5'000'000'000);
}

TEST(v2_reads_root_of_cgroup_namespace) {
    assert_limits(CREATE_TREE(
        "proc/self/cgroup",         "0::/\n",
        "proc/self/mountinfo",      V2_MOUNT,
        "sys/fs/cgroup/cpu.max",    "50000 100000\n",
        "sys/fs/cgroup/memory.max", "1048576\n"), 1, 1048576);
}

TEST(v1_uses_path_of_each_controller) {
    assert_limits(CREATE_TREE(
        "proc/self/cgroup",    "5:cpuset:/other\n4:memory:/a:b/c\n2:cpuacct,cpu:/d/e\n0::/\n",
        "proc/self/mountinfo", "37 36 0:33 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpuacct,cpu\n"
                               "39 36 0:35 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                               "40 36 0:36 / /cg/memory rw - cgroup cgroup rw,memory\n" V2_MOUNT,
        "cg/cpu,cpuacct/d/cpu.cfs_quota_us",     "100000\n",
        "cg/cpu,cpuacct/d/cpu.cfs_period_us",    "25000\n",
        "cg/cpu,cpuacct/d/e/cpu.cfs_quota_us",   "-1\n",
        "cg/cpu,cpuacct/d/e/cpu.cfs_period_us",  "100000\n",
        "cg/memory/a:b/memory.limit_in_bytes",   "4096\n",
        "cg/memory/a:b/c/memory.limit_in_bytes", "9223372036854771712\n"), 4, 4096);
}

TEST(mounted_subtree_is_resolved_against_mount_root) {
    assert_limits(CREATE_TREE(
        "proc/self/cgroup",    "4:memory:/docker/a\\x2db/job\n",
        "proc/self/mountinfo", "40 36 0:36 /docker/a\\134x2db /my\\040mount ro - cgroup cgroup rw,memory\n"
                               "41 36 0:36 /docker/a /unrelated ro - cgroup cgroup rw,memory\n",
        "my mount/memory.limit_in_bytes",     "8192\n",
        "my mount/job/memory.limit_in_bytes", "4096\n",
        "unrelated/memory.limit_in_bytes",    "1024\n"), UINT64_MAX, 4096);
}

#define SIBLINGS(cpu) "sys/devices/system/cpu/cpu" #cpu "/topology/thread_siblings_list"

TEST(hardware_threads_of_one_core_count_once) {
    const char *strided = CREATE_TREE(
        SIBLINGS(0),  "0,64\n", SIBLINGS(1),  "1,65\n", SIBLINGS(2), "2,66\n",
        SIBLINGS(64), "0,64\n", SIBLINGS(65), "1,65\n");
    assert_int_equal(cpu_count_cores(strided, (int[]){0, 1, 64, 65}, 4), 2);
    assert_int_equal(cpu_count_cores(strided, (int[]){0, 64}, 2), 1);
    assert_int_equal(cpu_count_cores(strided, (int[]){2, 64, 65}, 3), 3); // the mask omits their siblings
    const char *hybrid = CREATE_TREE(
        SIBLINGS(0), "0-1\n", SIBLINGS(1), "0-1\n", SIBLINGS(2), "2-3\n", SIBLINGS(3), "2-3\n",
        SIBLINGS(4), "4\n",   SIBLINGS(5), "5\n");
    assert_int_equal(cpu_count_cores(hybrid, (int[]){0, 1, 2, 3, 4, 5}, 6), 4);
    assert_int_equal(cpu_count_cores(create_temp_directory(), (int[]){0, 1, 7}, 3), 3);
}
// clang-format on
// NOLINTEND(bugprone-suspicious-missing-comma)

TEST(missing_files_mean_no_limit) {
    assert_limits(create_temp_directory(), UINT64_MAX, UINT64_MAX);
    assert_limits(CREATE_TREE("proc/self/mountinfo", V2_MOUNT), UINT64_MAX, UINT64_MAX);
    assert_limits(CREATE_TREE("proc/self/mountinfo", V2_MOUNT, "proc/self/cgroup", "0::/a\n"), UINT64_MAX,
                  UINT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(v2_takes_lowest_limit_of_cgroup_and_ancestors),
        cmocka_unit_test(v2_reads_root_of_cgroup_namespace),
        cmocka_unit_test(v1_uses_path_of_each_controller),
        cmocka_unit_test(mounted_subtree_is_resolved_against_mount_root),
        cmocka_unit_test(hardware_threads_of_one_core_count_once),
        cmocka_unit_test(missing_files_mean_no_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
