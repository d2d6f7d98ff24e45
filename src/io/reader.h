/* Reads lists on whichever engine suits the page cache now, retrying and checking the files. */
#pragma once

#include "io/probe.h"
#include "io/read_list.h"

struct reader;

int reader_open(const file_vec *files, const struct read_plan *plan, struct progress *progress,
		struct reader **reader);
void reader_close(struct reader *reader);

void reader_submit(struct reader *reader, struct read_list *list);

/* Says where in the epoch a batch is, so that a cold dataset can be read ahead: see warmer.h. */
void reader_warm(struct reader *reader, uint64_t cursor, uint64_t count, uint64_t samples);

/* Has a stretch of a file brought into the page cache, without waiting for it. */
void reader_ask_for(struct reader *reader, uint32_t file, uint64_t start, uint64_t end);

/* Success means that every byte arrived, from files that haven't changed since they were opened. */
int reader_wait(struct reader *reader, struct read_list *list);

/* Closes its descriptor for a file that no read is in flight from. */
void reader_forget(struct reader *reader, uint32_t file);

enum rf_engine reader_engine(const struct reader *reader);
