/* What a process keeps in order to read fetched ranges. */
#pragma once

#include "io/reader.h"

struct remote_ranges;

/* `plan` is for the dataset's local files. */
int remote_ranges_open(struct remote *remote, const struct read_plan *plan,
		       struct progress *progress, struct remote_ranges **ranges);
void remote_ranges_close(struct remote_ranges *ranges);

/* Returns the time that it has waited for the fetcher since the last call. NULL gives 0. */
uint64_t remote_ranges_take_wait(struct remote_ranges *ranges);

/* Fetches what the list needs of these files, and reads it. */
int remote_ranges_read(struct remote_ranges *ranges, const file_vec *files, struct read_list *list);

/* What to ask the fetcher for. */
struct remote_source {
	struct remote_request request;
	const char *folder, *name; /* the URL is `folder` alone if there is no name */
};

/* For a sample's extent. `name` and `size` are as it was located. */
struct remote_source remote_source_of(const struct file *file, uint64_t sample, const char *name,
				      uint64_t size);
