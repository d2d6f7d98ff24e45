#include "io/read_list.h"

void read_list_rewind(struct read_list *list)
{
	list->awaited_by = NULL;
	list->issued = 0;
	list->oldest = 0;
	list->error = 0;
	list->widening.is_done = false;
	vec_each (read, &list->reads)
		read->done = false;
}

/* A stalled worker is held up by the oldest unfinished read of the list that it waits for. */
static void report(const struct read_list *list)
{
	if (list->awaited_by && !read_list_finished(list))
		progress_at(list->awaited_by, list->reads.at[list->oldest].sample,
			    list->reads.at[list->oldest].file);
}

void read_list_await(struct read_list *list, struct progress *progress)
{
	list->awaited_by = progress;
	report(list);
}

void read_list_complete(struct read_list *list, size_t which, int error)
{
	list->reads.at[which].done = true;
	if (error && (!list->error || which < list->failed)) {
		list->error = error;
		list->failed = which;
	}
	while (!read_list_finished(list) && list->reads.at[list->oldest].done)
		list->oldest++;
	report(list);
}
