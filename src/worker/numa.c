#include "worker/numa.h"

#include <sched.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "base/os/host.h"
#include "base/os/sysfile.h"
#include "io/listing.h"

/* Asking CUDA would load its driver, which takes a second and must not precede a fork. */
#define GPUS "/proc/driver/nvidia/gpus"
#define PCI_DEVICES "/sys/bus/pci/devices"
#define MAX_GPUS 64

struct gpu {
	char uuid[64];
	cpu_set_t cpus; /* that are near it, and allowed */
};

struct gpus {
	struct gpu at[MAX_GPUS];
	size_t count;
};

/* "0-23,48-71" */
static void read_near_cpus(const char *address, cpu_set_t *cpus)
{
	char list[1024];
	const char *at = list;
	uint64_t first, last;

	CPU_ZERO(cpus);
	sysfile_read(path_join(PCI_DEVICES, address).text, "local_cpulist", list, sizeof(list));
	while (text_take_number(&at, &first)) {
		last = first;
		if (*at == '-' && (at++, !text_take_number(&at, &last)))
			return;
		for (; first <= last && first < CPU_SETSIZE; first++)
			CPU_SET(first, cpus);
		at += *at == ',';
	}
}

/* CUDA numbers like GPUs in the bus's order, and leaves out those that it may not open. */
static void find_gpus(struct gpus *gpus, const cpu_set_t *allowed)
{
	scoped(strings_free) string_vec addresses = { 0 };

	gpus->count = 0;
	if (!path_is_folder(GPUS) || folder_list(GPUS, &addresses) < 0)
		return;
	for (size_t i = 0; i < addresses.count && gpus->count < MAX_GPUS; i++) {
		struct gpu *gpu = &gpus->at[gpus->count];
		const char *uuid;
		char facts[2048];

		sysfile_read(path_join(GPUS, addresses.at[i]).text, "information", facts,
			     sizeof(facts));
		uuid = strstr(facts, "GPU-") ?: "";
		snprintf(gpu->uuid, sizeof(gpu->uuid), "%.*s", (int)strcspn(uuid, "\n"), uuid);
		read_near_cpus(addresses.at[i], &gpu->cpus);
		CPU_AND(&gpu->cpus, &gpu->cpus, allowed);
		gpus->count += !access(phrase_of("/dev/nvidia%lu",
						 sysfile_value(facts, "Device Minor", UINT64_MAX))
					       .text,
				       R_OK);
	}
}

/* CUDA_VISIBLE_DEVICES lists numbers, or the beginnings of UUIDs. */
static const struct gpu *gpu_of_rank(const struct gpus *gpus, uint64_t rank)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	scoped(strings_free) string_vec names = { 0 };

	if (visible) {
		if (strings_split(&names, visible) < 0 || rank >= names.count)
			return NULL;
		visible = names.at[rank];
		for (size_t i = 0; *visible == 'G' && i < gpus->count; i++)
			if (strncmp(gpus->at[i].uuid, visible, strlen(visible)) == 0)
				return &gpus->at[i];
		if (!text_take_number(&visible, &rank))
			return NULL;
	}
	return rank < gpus->count ? &gpus->at[rank] : NULL;
}

void numa_follow_gpu(const struct rf_options *options)
{
	int ranks = (int)host_local_ranks(), neighbours = 0;
	const struct gpu *own;
	struct gpus gpus;
	cpu_set_t allowed;

	if (!named_options(options)->numa || ranks == 1 ||
	    sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return;
	find_gpus(&gpus, &allowed);
	own = gpu_of_rank(&gpus, host_local_rank());
	for (int rank = 0; own && rank < ranks; rank++) {
		const struct gpu *gpu = gpu_of_rank(&gpus, (uint64_t)rank);

		if (!gpu)
			return;
		neighbours += CPU_EQUAL(&gpu->cpus, &own->cpus);
	}
	if (neighbours && CPU_COUNT(&own->cpus) / neighbours >= MAX(CPU_COUNT(&allowed) / ranks, 1))
		sched_setaffinity(0, sizeof(own->cpus), &own->cpus);
}
