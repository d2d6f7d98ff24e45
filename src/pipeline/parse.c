/* Has the formats put each record's values into the columns, and the steps check them. */
#include "base/cleanup.h"
#include "pipeline/stages.h"

#define HEADERS_AHEAD 16

static bool needs_parsing(const struct builder *builder, const struct table_plan *plan)
{
	if (plan->widener)
		return !builder->fetch.lists[records_of(builder, plan)->shard->store]
				.widening.is_done;
	return !plan->is_array ||
	       builder->draft.schema->dataset->tables.at[plan->table].has_variants;
}

static int parse_in_file(struct builder *builder, struct parser *parser,
			 const struct located *record, uint64_t number, size_t row)
{
	struct file *file = &builder->draft.schema->dataset->files.at[record->shard->file];
	scoped(scanner_free) struct scanner scanner = { .file = file,
							.heartbeat = &(struct heartbeat){ 0 },
							.fd = file_reopen(file, 0) };

	if (scanner.fd < 0)
		return file_verify(file, -1, &(uint64_t){ 0 })
			       ?: fail(-scanner.fd, "%s", strerror(-scanner.fd));
	return parser_take(parser, record->shard,
			   (struct record){ NULL, record->unread, number, &scanner }, row);
}

static int parse_record(struct builder *builder, const struct table_plan *plan, size_t row)
{
	const struct located *record = &records_of(builder, plan)[row];
	struct parser *parser = &builder->parsers.at[plan - builder->pipeline->tables.at];
	uint64_t number = (uint64_t)builder->draft.indices.samples.at[row] - record->shard->first;

	/* Neither a device nor a streaming copy leaves a record's header in the cache. */
	if (row + HEADERS_AHEAD < builder->rows.count) {
		__builtin_prefetch(record[HEADERS_AHEAD].data);
		__builtin_prefetch(record[HEADERS_AHEAD].data + 31);
	}
	if (record->error)
		return fail(EBADMSG, "%s",
			    record->error == -EFBIG ? "it is over the limit of 2 GiB"
						    : strerror(-record->error));
	if (!plan->reads_in_part || !record->unread)
		return parser_take(parser, record->shard,
				   (struct record){ record->data, record->extent.size, number },
				   row);
	if (!shard_lists_files(record->shard))
		return parse_in_file(builder, parser, record, number, row);
	return parser_take(parser, record->shard, (struct record){ NULL, record->unread, number },
			   row);
}

static int parse_row(struct builder *builder, size_t row)
{
	struct draft *draft = &builder->draft;
	int err;

	vec_each (plan, &builder->pipeline->tables)
		if (needs_parsing(builder, plan) && (err = parse_record(builder, plan, row)) < 0)
			return draft_fail_at(draft, plan->table, row, err);
	vec_each (step, &builder->pipeline->steps)
		if ((*step)->ops->plan_sample &&
		    (err = (*step)->ops->plan_sample(*step, draft, row)) < 0)
			return draft_fail_at(draft, (*step)->table, row, err);
	return 0;
}

static bool has_work(const struct builder *builder)
{
	vec_each (plan, &builder->pipeline->tables)
		if (needs_parsing(builder, plan))
			return true;
	vec_each (step, &builder->pipeline->steps)
		if ((*step)->ops->plan_sample)
			return true;
	return builder->is_alone || !builder->is_first_pass;
}

static int add_parsers(struct builder *builder)
{
	const struct pipeline *pipeline = builder->pipeline;
	int err = vec_reserve(&builder->parsers, pipeline->tables.count);

	while (err == 0 && builder->parsers.count < pipeline->tables.count) {
		size_t which = builder->parsers.count++;

		err = parser_init(
			&builder->parsers.at[which], &builder->draft,
			&pipeline->schema.dataset->tables.at[pipeline->tables.at[which].table]);
	}
	return err;
}

int stage_parse(struct builder *builder)
{
	int err = add_parsers(builder);

	builder->pending = 0;
	if (!has_work(builder))
		memset(builder->rows.at, ROW_PARSED, builder->rows.count);
	else
		for (size_t row = 0; err == 0 && row < builder->rows.count; row++) {
			if (builder->rows.at[row] != ROW_PENDING ||
			    (builder->is_alone && (err = fetch_row(builder, row)) < 0))
				continue;
			progress_at(builder->pipeline->storage.progress,
				    builder->draft.indices.samples.at[row], NO_FILE);
			builder->rows.at[row] = ROW_PARSED;
			if ((err = parse_row(builder, row)) == -EBADMSG)
				err = handle_damage(builder, row);
		}
	builder->is_first_pass = false;
	return err;
}
