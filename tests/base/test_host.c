/* A machine has one cgroup layout, so the others are drawn as trees. faults/ tries the real one. */
#include "base/os/host.h"
#include "support/files.h"
#include "support/test.h"

static struct host draw_host(const char *cgroup, const char *root, const char *filesystem)
{
	struct host host;

	write_text("proc/meminfo",
		   "MemTotal:  67108864 kB\nMemFree: 1 kB\nMemAvailable:  33554432 kB\n");
	write_text("proc/self/cgroup", cgroup);
	write_text("proc/self/mountinfo",
		   text("20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:9 %s %s rw shared:4 - %s\n",
			root, scratch("c\\040g"), filesystem));
	host_init(&host, scratch("proc"));
	return host;
}

static void write_number(const char *name, uint64_t number)
{
	write_text(name, text("%lu\n", number));
}

static void with_no_limit_the_host_decides(void **state)
{
	struct host host = draw_host("0::/job\n", "/", "cgroup2 cgroup2 rw");

	write_text("c g/job/memory.max", "max\n");
	assert_int_equal(host_memory(&host).limit, 64 * GIB);
	assert_int_equal(host_memory(&host).room, 32 * GIB);
	assert_int_equal(host_memory(&host).levels_up, HOST_LEVEL);
}

static void v2_takes_the_ancestor_with_least_room(void **state)
{
	struct host host = draw_host("0::/pod/job\n", "/", "cgroup2 cgroup2 rw");

	write_number("c g/pod/job/memory.max", GIB);
	write_number("c g/pod/job/memory.current", 100 * MIB);
	write_number("c g/pod/memory.max", 4 * GIB);
	write_number("c g/pod/memory.high", 2 * GIB);
	write_number("c g/pod/memory.current", 2 * GIB);
	/* "file" includes shmem, which can't be dropped. */
	write_text("c g/pod/memory.stat", text("file %lu\ninactive_file %lu\nactive_file %lu\n",
					       GIB, 200 * MIB, 100 * MIB));
	write_text("c g/pod/job/memory.events", "oom 9\noom_kill 3\noom_group_kill 7\n");
	assert_int_equal(host_memory(&host).limit, 2 * GIB);
	assert_int_equal(host_memory(&host).room, 300 * MIB);
	assert_int_equal(host_memory(&host).levels_up, 1);
	assert_int_equal(host_oom_kills(&host), 3);
}

static void v1_in_a_container_sees_a_hidden_ancestors_limit(void **state)
{
	struct host host = draw_host("5:cpu,cpuacct:/x\n4:memory:/docker/ab\n0::/\n", "/docker/ab",
				     "cgroup cgroup rw,memory");

	write_text("c g/memory.limit_in_bytes", "9223372036854771712\n");
	write_number("c g/memory.usage_in_bytes", 300 * MIB);
	write_text("c g/memory.stat",
		   text("hierarchical_memory_limit %lu\ntotal_inactive_file %lu\n", 512 * MIB,
			200 * MIB));
	write_text("c g/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n");
	assert_int_equal(host_memory(&host).limit, 512 * MIB);
	assert_int_equal(host_memory(&host).room, 412 * MIB);
	assert_int_equal(host_oom_kills(&host), 2);
}

static void reclaimable_slab_is_room(void **state)
{
	struct host host = draw_host("0::/job\n", "/", "cgroup2 cgroup2 rw");

	write_number("c g/job/memory.max", GIB);
	write_number("c g/job/memory.current", GIB);
	write_text("c g/job/memory.stat",
		   text("slab_reclaimable %lu\nslab_unreclaimable %lu\nslab %lu\n", 700 * MIB,
			100 * MIB, 800 * MIB));
	assert_int_equal(host_memory(&host).room, 700 * MIB);

	host = draw_host("4:memory:/old\n", "/", "cgroup cgroup rw,memory");
	write_text("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB\n"
				   "SReclaimable: 3000000 kB\nSUnreclaim: 500000 kB\n"
				   "KernelStack: 100000 kB\nPageTables: 400000 kB\n");
	write_number("c g/old/memory.limit_in_bytes", GIB);
	write_number("c g/old/memory.usage_in_bytes", GIB);
	write_number("c g/old/memory.kmem.usage_in_bytes", 800 * MIB);
	assert_int_equal(host_memory(&host).room, 600 * MIB);
}

static void a_cpu_quota_caps_the_cpus(void **state)
{
	struct host host = draw_host("0::/pod/job\n", "/", "cgroup2 cgroup2 rw");

	write_text("c g/pod/job/cpu.max", "max 100000\n");
	if (host_cpus(&host) == 1)
		skip_because("there is only one CPU to cap");
	write_text("c g/pod/cpu.max", "50000 100000\n");
	assert_int_equal(host_cpus(&host), 1);

	host = draw_host("5:cpu,cpuacct:/job\n", "/", "cgroup cgroup rw,cpu,cpuacct");
	write_text("c g/job/cpu.cfs_period_us", "100000\n");
	write_text("c g/job/cpu.cfs_quota_us", "-1\n");
	assert_true(host_cpus(&host) > 1);
	write_text("c g/job/cpu.cfs_quota_us", "100000\n");
	assert_int_equal(host_cpus(&host), 1);
}

TEST_MAIN(TEST(with_no_limit_the_host_decides), TEST(v2_takes_the_ancestor_with_least_room),
	  TEST(v1_in_a_container_sees_a_hidden_ancestors_limit), TEST(reclaimable_slab_is_room),
	  TEST(a_cpu_quota_caps_the_cpus))
