/* Objects behind URLs. The fetcher gives a descriptor for each range, which a local engine reads.
 */
#include "storage/remote.h"

#include "base/tree.h"

#include "base/cleanup.h"
#include "io/fd_cache.h"
#include "io/listing.h"
#include "remote/connection.h"
#include "storage/rows.h"

#define MAX_SLOTS 4096

/* With no order to go by, this much is asked for ahead of reads that go straight through a file. */
#define BYTES_AHEAD (32 * MIB)
#define MAX_RANGES_AHEAD 32

/* An open range, which cannot be evicted. Its descriptor is in the file with the same number. */
struct slot {
	const void *key; /* its file_range, or its sample file's name; NULL if the slot is free */
	uint64_t id;	 /* of its request, until that is answered */
	uint64_t used_at;
	int error;
};

struct remote_ranges {
	struct connection connection;
	struct progress *progress;
	struct reader *reader;
	struct read_list reads;
	file_vec files;
	void *slots_by_key;
	VEC(uint32_t) free_slots, slots_of_reads;
	uint64_t bytes_read, kept_for; /* a slot stays until that many more have been read */
	uint64_t waited_ns;

	bool reads_ahead;
	const struct file_range *last_opened, *held_up_to;
	uint32_t holds; /* a bit for each id, which is a range's number modulo MAX_RANGES_AHEAD */
	struct slot slots[];
};

int remote_ranges_open(struct remote *remote, const struct read_plan *plan,
		       struct progress *progress, struct remote_ranges **ranges)
{
	size_t count = CLAMP(descriptor_share() / 2, 1, MAX_SLOTS);
	struct remote_ranges *made = *ranges = calloc(1,
						      sizeof(*made) + count * sizeof(struct slot));
	struct read_plan own = read_plan_simple();

	if (!made || vec_resize(&made->files, count) < 0)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++)
		made->files.at[i] = (struct file){ (char *)"a fetched range", .copy_fd = -1 };
	for (size_t i = count; i-- > 0;)
		if (vec_push(&made->free_slots, (uint32_t)i) < 0)
			return -ENOMEM;
	made->connection.remote = remote;
	made->progress = progress;
	made->kept_for = plan->range_kept_for;
	made->reads_ahead = !plan->has_prefetcher;
	/* Ranges come and go too fast to be mapped, and have just been through the page cache. */
	own.engine = plan->engine == RF_ENGINE_PREAD ? RF_ENGINE_PREAD : RF_ENGINE_URING;
	own.depth = plan->depth;
	own.in_worker = plan->in_worker;
	own.may_fall_back = true;
	return reader_open(&made->files, &own, progress, &made->reader);
}

static void free_slot(struct remote_ranges *ranges, struct slot *slot)
{
	uint32_t number = (uint32_t)(slot - ranges->slots);

	tdelete(slot, &ranges->slots_by_key, compare_leading_pointers);
	reader_forget(ranges->reader, number);
	close_fd(&ranges->files.at[number].copy_fd);
	*slot = (struct slot){ 0 };
	ranges->free_slots.at[ranges->free_slots.count++] = number;
}

/* The lowest slots are used first, so the search ends soon. */
static void free_slots(struct remote_ranges *ranges, bool even_fresh)
{
	size_t left = ranges->files.count - ranges->free_slots.count;

	for (struct slot *slot = ranges->slots; left; slot++) {
		if (!slot->key)
			continue;
		left--;
		if (even_fresh || slot->error ||
		    ranges->bytes_read - slot->used_at >= ranges->kept_for)
			free_slot(ranges, slot);
	}
}

void remote_ranges_close(struct remote_ranges *ranges)
{
	if (!ranges)
		return;
	if (ranges->reader)
		free_slots(ranges, true);
	reader_close(ranges->reader);
	connection_close(&ranges->connection);
	vec_free(&ranges->reads.reads);
	vec_free(&ranges->files);
	vec_free(&ranges->free_slots);
	vec_free(&ranges->slots_of_reads);
	free(ranges);
}

uint64_t remote_ranges_take_wait(struct remote_ranges *ranges)
{
	uint64_t waited = ranges ? ranges->waited_ns : 0;

	if (waited)
		ranges->waited_ns = 0;
	return waited;
}

/* A sample file's version comes just before its name: see format/file_list.h. */
struct remote_source remote_source_of(const struct file *file, uint64_t sample, const char *name,
				      uint64_t size)
{
	struct remote_source source = { .folder = file->path };
	const struct file_range *range;

	if (file->is_folder) {
		source.name = name;
		source.request.item = (struct remote_item){ ITEM_RANGE, load_u64(name - 8), size, 0,
							    size };
		return source;
	}
	range = file_range_of(file, sample);
	source.request.item = file_range_item(file, range);
	source.request.expected_size = file_range_size(range);
	return source;
}

static void release_holds(struct remote_ranges *ranges, uint32_t ids)
{
	for (uint64_t id = 0; id < MAX_RANGES_AHEAD; id++)
		if (ranges->holds & ids & 1U << id)
			connection_tell(&ranges->connection,
					&(struct remote_request){ id, VERB_RELEASE }, "");
	ranges->holds &= ~ids;
}

/* The range has just been asked for, so it needs no hold. */
static void read_ahead(struct remote_ranges *ranges, const struct file *file,
		       const struct file_range *range)
{
	const struct file_range *end = file->ranges.at + file->ranges.count;
	bool goes_on = range > file->ranges.at && ranges->last_opened == range - 1;
	uint64_t bytes = 0;

	ranges->last_opened = range;
	release_holds(ranges, goes_on ? 1U << (range - file->ranges.at) % MAX_RANGES_AHEAD : ~0U);
	if (!goes_on || ranges->held_up_to < range || ranges->held_up_to >= end)
		ranges->held_up_to = range;
	for (int i = 0; goes_on && ++range < end && i < MAX_RANGES_AHEAD && bytes < BYTES_AHEAD;
	     i++) {
		struct remote_request hold =
			remote_source_of(file, range->first_sample, NULL, 0).request;

		bytes += hold.expected_size;
		if (range <= ranges->held_up_to)
			continue;
		hold.verb = VERB_HOLD;
		hold.id = (uint64_t)(range - file->ranges.at) % MAX_RANGES_AHEAD;
		ranges->holds |= 1U << hold.id;
		connection_tell(&ranges->connection, &hold, file->path);
		ranges->held_up_to = range;
	}
}

/* Returns the read's slot, -ENOBUFS if all are in use, or an error. */
static long find_slot(struct remote_ranges *ranges, const struct file *file,
		      const struct read *read)
{
	struct slot wanted = { file->is_folder ? (const void *)read->name
					       : file_range_of(file, (uint64_t)read->sample) };
	struct slot **node = (struct slot **)tfind(&wanted, &ranges->slots_by_key,
						   compare_leading_pointers);
	struct remote_source source;
	struct slot *slot;
	int64_t id = 0;

	if (node)
		return *node - ranges->slots;
	if (!ranges->free_slots.count)
		return -ENOBUFS;
	source = remote_source_of(file, (uint64_t)read->sample, read->name, read->length - 1);
	if (!source.request.item.version)
		wanted.error = -ENOENT;
	else if (source.name)
		id = connection_ask(&ranges->connection, source.request,
				    path_join(source.folder, source.name).text, NULL);
	else
		id = connection_ask(&ranges->connection, source.request, source.folder, NULL);
	if (id < 0)
		return id;
	if (ranges->reads_ahead && !file->is_folder)
		read_ahead(ranges, file, wanted.key);
	slot = &ranges->slots[ranges->free_slots.at[ranges->free_slots.count - 1]];
	*slot = wanted;
	slot->id = (uint64_t)id;
	if (!tsearch(slot, &ranges->slots_by_key, compare_leading_pointers)) {
		slot->key = NULL;
		return fail_no_memory();
	}
	return ranges->free_slots.at[--ranges->free_slots.count];
}

static int keep_beating(void *progress)
{
	progress_heartbeat(progress);
	return 0;
}

/* `read` and `slot` are the wave's first. A sample file that has gone is only a damaged sample. */
static int await_slots(struct remote_ranges *ranges, const file_vec *files, const struct read *read,
		       const uint32_t *slots)
{
	within_remote(ranges->connection.remote, keep_beating, ranges->progress);
	uint64_t began = now_ns();
	struct answer answer;
	int err = 0;

	for (size_t waiting = 0; err == 0 && ranges->connection.unanswered.count;) {
		size_t at;

		while (!ranges->slots[slots[waiting]].id)
			waiting++;
		progress_at(ranges->progress, read[waiting].sample, read[waiting].file);
		if ((err = connection_await(&ranges->connection, &answer)) < 0)
			break;
		for (at = waiting; ranges->slots[slots[at]].id != answer.reply.id;)
			at++;
		ranges->slots[slots[at]].id = 0;
		ranges->files.at[slots[at]].copy_fd = answer.fd;
		ranges->files.at[slots[at]].size = answer.reply.size;
		if (answer.reply.error == -ENOENT && files->at[read[at].file].is_folder)
			ranges->slots[slots[at]].error = -ENOENT;
		else if (answer.reply.error == -ENOENT)
			err = fail(ESTALE, "%s was removed while it was being read",
				   files->at[read[at].file].path);
		else
			err = answer_check(&answer);
	}
	ranges->waited_ns += now_ns() - began;
	return err;
}

/* A row's size is known only now, so it gets its memory here. */
static int place_row(struct read_list *list, struct read *read, const struct file_range *range,
		     const struct file *fetched, struct read *own)
{
	struct row_place place;
	int err = row_place_read(fetched->copy_fd, fetched->size, range->group->rows,
				 (uint64_t)read->sample - range->first_sample, &place);

	if (err < 0 || !(read->to = arena_take(list->scratch, place.size + 1, sizeof(uint64_t))))
		return err ?: -ENOMEM;
	read->to[place.size] = place.flag;
	read->got = (int32_t)place.size + 1;
	read->length = (uint32_t)read->got + 1;
	own->to = read->to;
	own->offset = place.offset;
	own->length = (uint32_t)place.size;
	return 0;
}

static int queue_read(struct remote_ranges *ranges, const struct file *file, struct read_list *list,
		      struct read *read, uint32_t number)
{
	struct read own = { .to = read->to, read->sample, number, read->length };
	const struct file *fetched = &ranges->files.at[number];
	struct slot *slot = &ranges->slots[number];
	const struct file_range *range = slot->key;
	int err = 0;

	if (file->is_folder) {
		own.length = slot->error ? 0 : read->length - 1;
		read->got = slot->error ?: (int32_t)own.length;
	} else if (file->content == ITEM_ROWS) {
		err = place_row(list, read, range, fetched, &own);
	} else {
		own.offset = read->offset - range->offset;
	}
	if (err == 0 && own.length && !range_fits(own.offset, own.length, fetched->size))
		return fail(ESTALE, "%s: it doesn't hold sample %ld where its index says",
			    file->path, read->sample);
	ranges->bytes_read += own.length + 1;
	slot->used_at = ranges->bytes_read;
	return err ?: read_list_add(&ranges->reads, &own, own.length);
}

/* Does as many reads from `first` on as there are slots for, and returns where it stopped. */
static long read_wave(struct remote_ranges *ranges, const file_vec *files, struct read_list *list,
		      size_t first)
{
	struct read *reads = list->reads.at;
	uint32_t *slots = ranges->slots_of_reads.at;
	size_t end = first;
	int err;

	for (; end < list->reads.count; end++) {
		long slot = find_slot(ranges, &files->at[reads[end].file], &reads[end]);

		if (slot == -ENOBUFS)
			break;
		if (slot < 0)
			return slot;
		slots[end] = (uint32_t)slot;
	}
	err = await_slots(ranges, files, reads + first, slots + first);
	ranges->reads.reads.count = 0;
	for (size_t i = first; err == 0 && i < end; i++)
		err = queue_read(ranges, &files->at[reads[i].file], list, &reads[i], slots[i]);
	if (err < 0)
		return err;
	reader_submit(ranges->reader, &ranges->reads);
	return reader_wait(ranges->reader, &ranges->reads) ?: (long)end;
}

int remote_ranges_read(struct remote_ranges *ranges, const file_vec *files, struct read_list *list)
{
	long done = vec_resize(&ranges->slots_of_reads, list->reads.count);

	while (done >= 0 && (size_t)done < list->reads.count) {
		done = read_wave(ranges, files, list, (size_t)done);
		free_slots(ranges, (size_t)done != list->reads.count);
	}
	if (done < 0)
		connection_close(&ranges->connection);
	return (int)MIN(done, 0);
}
