#include "remote/reader.h"

#include "base/cleanup.h"

#define MIN_READ (16 * KIB)
#define SMALL_PIECE (256 * KIB)
#define SMALL_PIECES_KEPT 8

/* A network carries this much sooner than it answers another request. */
#define SHORT_HOP (512 * KIB)

#define RUN_TO_STREAM (64 * KIB)
#define RUN_FOR_A_PIECE_AHEAD (256 * KIB)
#define PASS_PIECE (4 * MIB)

static void drop(struct remote_reader *reader, struct remote_piece *piece)
{
	close_fd(&piece->fd);
	free(piece->cause);
	vec_remove(&reader->pieces, piece);
}

void remote_reader_free(struct remote_reader *reader)
{
	while (reader->pieces.count)
		drop(reader, &reader->pieces.at[reader->pieces.count - 1]);
	vec_free(&reader->pieces);
	connection_close(&reader->connection);
}

static struct remote_piece *find(const struct remote_reader *reader, const struct remote_item *item)
{
	vec_each (piece, &reader->pieces)
		if (memcmp(&piece->item, item, sizeof(*item)) == 0)
			return piece;
	return NULL;
}

int remote_reader_ask(struct remote_reader *reader, const struct remote_item *item,
		      uint64_t expected_size)
{
	struct remote_request request = { 0,
					  item->kind != ITEM_RANGE ? VERB_GET
					  : reader->is_passing	   ? VERB_PASS
								   : VERB_SCAN,
					  expected_size, *item };
	int64_t id;

	if (find(reader, item))
		return 0;
	id = remote_check(reader->connection.remote)
		     ?: connection_ask(&reader->connection, request, reader->url, NULL);
	return id < 0 ? (int)id
		      : vec_push(&reader->pieces, (struct remote_piece){ *item, (uint64_t)id, -1 });
}

static int take_answer(struct remote_reader *reader)
{
	struct answer answer;
	int err = connection_await(&reader->connection, &answer);

	if (err < 0)
		return err;
	vec_each (piece, &reader->pieces) {
		if (piece->id != answer.reply.id)
			continue;
		piece->fd = take_fd(&answer.fd);
		piece->size = answer.reply.size;
		piece->error = (int)answer.reply.error;
		piece->cause = piece->error ? strdup(answer.text) : NULL;
	}
	close_fd(&answer.fd);
	return 0;
}

int remote_reader_get(struct remote_reader *reader, const struct remote_item *item,
		      uint64_t expected_size, const struct remote_piece **piece)
{
	int err = remote_reader_ask(reader, item, expected_size);

	if (err < 0)
		return err;
	for (size_t at = (size_t)(find(reader, item) - reader->pieces.at), kept = 0; at-- > 0;)
		if (reader->pieces.at[at].item.size > SMALL_PIECE ||
		    reader->pieces.at[at].item.kind != ITEM_RANGE || kept++ >= SMALL_PIECES_KEPT)
			drop(reader, &reader->pieces.at[at]);
	*piece = find(reader, item);
	while (err == 0 && (*piece)->fd < 0 && !(*piece)->error)
		err = take_answer(reader);
	if (err == 0 && (*piece)->error)
		err = fail(-(*piece)->error, "%s", (*piece)->cause ?: "out of memory");
	return remote_note_failure(reader->connection.remote, err);
}

static struct remote_item range_at(const struct remote_reader *reader, uint64_t offset,
				   uint64_t size)
{
	struct remote_item item = reader->object;

	item.offset = offset;
	item.size = MIN(size, reader->object.size - offset);
	return item;
}

static const struct remote_item *asked_for(const struct remote_reader *reader, uint64_t offset)
{
	for (size_t i = reader->pieces.count; i-- > 0;) {
		const struct remote_item *item = &reader->pieces.at[i].item;

		if (item->kind == ITEM_RANGE && offset - item->offset < item->size)
			return item;
	}
	return NULL;
}

/* The longer a run has been, the further it is trusted to go on. */
static int stream(struct remote_reader *reader, uint64_t offset, struct remote_item *first)
{
	uint64_t size = reader->is_passing ? PASS_PIECE : SCAN_PIECE;
	uint64_t start = offset - (offset - reader->pass_start) % size;
	uint64_t ahead =
		reader->is_passing || reader->is_read_whole
			? reader->most_ahead
			: MIN((reader->run_end - reader->run_start) / RUN_FOR_A_PIECE_AHEAD,
			      reader->most_ahead);
	int err = 0;

	*first = range_at(reader, start, size);
	for (uint64_t at = start;
	     err == 0 && at <= start + ahead * size && at < reader->object.size; at += size) {
		struct remote_item item = range_at(reader, at, size);

		err = remote_reader_ask(reader, &item, 0);
	}
	return err;
}

static int choose(struct remote_reader *reader, size_t length, uint64_t offset,
		  struct remote_item *item)
{
	const struct remote_item *asked = asked_for(reader, offset);
	bool is_running = reader->run_reads > 2 &&
			  reader->run_end - reader->run_start > RUN_TO_STREAM;

	if (reader->object.kind != ITEM_RANGE) {
		*item = reader->object;
		return 0;
	}
	if (reader->is_passing || reader->is_read_whole || reader->object.size <= SMALL_PIECE ||
	    length > SCAN_PIECE || (is_running && !(asked && asked->size <= SMALL_PIECE)))
		return stream(reader, offset, item);
	*item = asked ? *asked : range_at(reader, offset, MAX(length, MIN_READ));
	return 0;
}

int remote_read_ahead(struct remote_reader *reader, size_t length, uint64_t offset)
{
	struct remote_item item;

	return choose(reader, length, offset, &item) ?: remote_reader_ask(reader, &item, 0);
}

int remote_read(struct remote_reader *reader, void *to, size_t length, uint64_t offset)
{
	bool is_range = reader->object.kind == ITEM_RANGE;

	if (is_range &&
	    (!range_fits(offset, length, reader->object.size) || offset < reader->pass_start))
		return -ENODATA;
	if (offset < reader->run_start || offset > reader->run_end + SHORT_HOP) {
		reader->run_start = offset;
		reader->run_reads = 0;
	}
	reader->run_end = offset + length;
	reader->run_reads++;
	while (length) {
		const struct remote_piece *piece;
		struct remote_item item;
		uint64_t within;
		ssize_t got;
		int err = choose(reader, length, offset, &item)
				  ?: remote_reader_get(reader, &item, 0, &piece);

		if (err < 0)
			return err;
		within = offset - (is_range ? item.offset : 0);
		if (within >= piece->size)
			return -ENODATA;
		got = pread(piece->fd, to, MIN(length, piece->size - within), (off_t)within);
		if (got <= 0)
			return fail(EIO, "%s: what was fetched cannot be read back", reader->url);
		to = (uint8_t *)to + got;
		offset += (uint64_t)got;
		length -= (size_t)got;
	}
	return 0;
}
