#include "dataset/index/entry.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "dataset/index/handoff.h"
#include "dataset/index/index_upgrade.h"
#include "dataset/lengths.h"
#include "dataset/sources/image_run.h"
#include "format/cached_copy.h"
#include "format/columnar/leaf.h"
#include "format/file_list.h"
#include "format/identify.h"
#include "format/images/folder.h"
#include "format/unpack.h"
#include "io/listing.h"

#define PIECES_AHEAD_ALONE 64

void entry_free(struct entry *entry)
{
	free(take(entry->part));
	file_free(&entry->file);
	shard_free(&entry->shard);
	validators_free(&entry->validators);
	index_file_close(&entry->index);
	entry->is_open = entry->is_mapped = false;
}

static bool is_current(struct scanner *scanner, const struct indexed *indexed)
{
	const struct validators *then = &indexed->validators;
	struct file_version now = file_version_of(scanner->file);

	if (!same_text(indexed->path, scanner->file->path) ||
	    !same_part(indexed->part, scanner->part) ||
	    memcmp(&then->version, &now, sizeof(now)) != 0 ||
	    (then->has_damage && scanner->tolerance == TOLERATE_NOTHING))
		return false;
	for (size_t at = 0, size; at < then->dependencies.count; at += size) {
		size = dependency_check(then->dependencies.at + at, then->dependencies.count - at,
					scanner->file->on_fuse);
		if (!size || scanner_heartbeat(scanner) < 0)
			return false;
	}
	return true;
}

static int is_same_folder(const struct scanner *scanner, const struct indexed *indexed)
{
	scoped(shard_free) struct shard shard = { 0 };
	int err = indexed_shard(indexed, &shard);

	if (err < 0 || !shard_lists_files(&shard) || (err = file_list_check(&shard)) < 0)
		return err;
	return file_list_seem_to_be_in(&shard, scanner->fd);
}

/* Copying a file changes its time, so then only its bytes can say that it is the same. */
static int is_same_data(struct scanner *scanner, const struct indexed *indexed)
{
	const struct file_identity *then = &indexed->validators.version.identity;
	const struct file *file = scanner->file;
	uint32_t fingerprint;
	int err;

	if (file->is_folder)
		return is_same_folder(scanner, indexed);
	if (then->size != file->identity.size)
		return false;
	if (then->modified_ns == file->identity.modified_ns)
		return true;
	err = fingerprint_take(file, scanner->fd, &fingerprint);
	return err < 0 ? err : fingerprint == indexed->validators.fingerprint;
}

/* The same sources in the same order are the usual case, so the search starts there. */
static int find_given(struct scanner *scanner, const struct entry_plan *plan, size_t position,
		      const struct indexed **found)
{
	size_t count = plan->given->entries.count;
	const char *name = strrchr(scanner->file->path, '/');
	bool has_name = false;

	for (size_t i = 0; i < count; i++) {
		int result;

		*found = &plan->given->entries.at[(position + i) % count];
		if (!same_part((*found)->part, scanner->part) ||
		    (!same_text(strrchr((*found)->path, '/'), name) &&
		     (count > 1 || plan->sources > 1)))
			continue;
		has_name = true;
		result = is_same_data(scanner, *found);
		if (result)
			return MIN(result, 0);
	}
	/* It may have been made for other fields. */
	if (scanner->part && !has_name) {
		*found = NULL;
		return 0;
	}
	return fail(ESTALE, "the index, %s, %s; make it again with 'ringfeed index'",
		    scanner->options->index,
		    has_name ? "was made from other content" : "doesn't cover this file");
}

static int copy_bytes(byte_vec *to, const byte_vec *from)
{
	return bytes_append(to, from->at, from->count);
}

static int take_entry(struct entry *entry, const struct indexed *indexed)
{
	const struct validators *then = &indexed->validators;
	struct validators *now = &entry->validators;

	now->fingerprint = then->fingerprint;
	now->has_damage = then->has_damage;
	return copy_bytes(&now->dependencies, &then->dependencies)
		       ?: copy_bytes(&now->warnings, &then->warnings)
		       ?: copy_bytes(&now->rewritings, &then->rewritings)
		       ?: indexed_shard(indexed, &entry->shard)
		       ?: 1;
}

/* Nothing past the last record is ever read. */
static int use_unpacked(struct file *file, const struct indexed *indexed)
{
	scoped(shard_free) struct shard shard = { 0 };

	return indexed_shard(indexed, &shard)
		       ?: file_use_unpacked(file, MAX(shard_offset(&shard, shard.count), 1))
		       ?: 1;
}

/*
 * Chunks give way to a copy once there is room for that. The room is known only when every copy
 * that the dataset has already is held, which is by the time that scanning may begin.
 */
static int find_content(struct scanner *scanner, const struct entry_plan *plan,
			const struct indexed *indexed)
{
	const struct validators *then = &indexed->validators;
	const struct format_ops *format;
	int result;

	if (scanner->file->remote && was_unpacked(&then->rewritings, true))
		return use_unpacked(scanner->file, indexed);
	result = then->rewritings.count ? cached_copy_find(scanner, then) : !indexed->chunks.count;
	if (result || !indexed->chunks.count || scanner->file->remote)
		return result;
	result = format_by_name(indexed->format, &format)
			 ?: unpack_use_chunks(scanner->file, indexed->chunks, format);
	if (result < 0 || plan->opener->handed || !then->rewritings.count ||
	    (plan->may_scan && !cached_copy_would_fit(scanner->cache, scanner->file->size)))
		return result ?: 1;
	scanner->copy_size = scanner->file->size;
	return file_set_copy(scanner->file, -1, scanner->file->identity.size, NULL);
}

static bool lists_objects(const struct scanner *scanner, const struct shard *shard)
{
	scoped_free char *root = NULL;

	return file_list_root(scanner->file, shard->format, scanner->options, &root) == 0 &&
	       is_url(root);
}

/* Some of what an index holds depends on whether the data is behind a URL. */
static bool suits_place(const struct scanner *scanner, const struct indexed *indexed)
{
	scoped(shard_free) struct shard shard = { 0 };

	if (indexed_shard(indexed, &shard) < 0 || !shard.count)
		return true;
	if (shard_lists_files(&shard))
		return file_list_check(&shard) < 0 || file_list_header(&shard)->has_versions ||
		       !lists_objects(scanner, &shard);
	return shard.groups.count ? !indexed->part || scanner->file->remote
				  : shard.format != &format_parquet ||
					    (indexed->part && !scanner->file->remote);
}

/* Returns 1, or 0 if it has to be scanned after all. */
static int adopt(struct entry *entry, struct scanner *scanner, const struct entry_plan *plan,
		 const struct indexed *indexed)
{
	int result = suits_place(scanner, indexed) ? find_content(scanner, plan, indexed) : 0;

	return result <= 0 || index_is_outdated(scanner, indexed) ? MIN(result, 0)
								  : take_entry(entry, indexed);
}

/* One that has gone is only a damaged sample, but one that the index lacks would never be read. */
static int has_every_image(struct scanner *scanner, const struct source *source,
			   const struct indexed *indexed, bool is_known_current)
{
	scoped(shard_free) struct shard shard = { 0 };
	int err = indexed_shard(indexed, &shard);

	if (err < 0 || !shard_lists_files(&shard) || (err = file_list_check(&shard)) < 0)
		return err;
	if (source->images.count)
		return image_run_is(source, &shard);
	/* Version 1 had other rules of what is an image and what is litter. */
	if (indexed->version > 1 && (is_known_current || is_current(scanner, indexed)))
		return true;
	return folder_is_covered(scanner, &shard);
}

static int use_given(struct entry *entry, struct scanner *scanner, const struct source *source,
		     const struct entry_plan *plan, size_t position)
{
	const struct indexed *indexed;
	int result;

	/* Checking it would take the same listing that a scan does. */
	if (entry->file.remote && entry->file.is_folder)
		return 0;
	if ((result = find_given(scanner, plan, position, &indexed)) == 0 && !indexed)
		return 0;
	if (result == 0)
		result = !entry->file.is_folder ? 1
						: has_every_image(scanner, source, indexed, false);
	if (result == 0)
		scanner_warn(scanner, "it has other images than the index, so it was listed again");
	if (result > 0)
		result = adopt(entry, scanner, plan, indexed);
	entry->is_mapped = result > 0 && !plan->given->is_on_heap;
	return result;
}

static int use_if_current(struct entry *entry, struct scanner *scanner, const struct source *source,
			  const struct entry_plan *plan, const struct indexed *indexed)
{
	int result = is_current(scanner, indexed);

	if (result && entry->file.is_folder)
		result = has_every_image(scanner, source, indexed, true);
	return result > 0 ? adopt(entry, scanner, plan, indexed) : result;
}

static void put_in_cache(struct entry *entry, const struct source *source, struct entry_plan *plan)
{
	if (cached_index_put(&plan->indexes, source, entry) < 0)
		free(atomic_exchange(&plan->why_not_cached, strdup(rf_last_error())));
}

static int use_cached(struct entry *entry, struct scanner *scanner, const struct source *source,
		      struct entry_plan *plan, size_t position)
{
	int result = cached_index_get(&plan->indexes, source, entry)
			     ? use_if_current(entry, scanner, source, plan, entry->index.entries.at)
			     : 0;

	entry->is_mapped = result > 0 && !entry->index.is_on_heap;
	if (result)
		return result;
	index_file_close(&entry->index);
	if (position >= plan->list->entries.count)
		return 0;
	result = use_if_current(entry, scanner, source, plan, &plan->list->entries.at[position]);
	entry->is_mapped = result > 0;
	/* A folder's entry there is checked by a walk, which only a new index can spare. */
	if (result > 0 && entry->file.is_folder)
		put_in_cache(entry, source, plan);
	return result;
}

/* It is taken as it is, whatever has changed since. */
static int use_handed(struct entry *entry, struct scanner *scanner, const struct entry_plan *plan,
		      const struct handed_source *handed)
{
	const struct handoff *handoff = plan->opener->handed;
	const struct indexed *indexed = &plan->handed->entries.at[handed - handoff->sources.at];
	int result = 1;

	if (handed->file == NO_HANDED_FILE) {
		result = find_content(scanner, plan, indexed);
	} else if (!handed->is_shared) {
		int fd = fcntl(handoff->fds.at[handed->file], F_DUPFD_CLOEXEC, 0);

		result = fd < 0 ? fail_errno("cannot share its unpacked content")
				: file_set_copy(&entry->file, fd, handed->size, NULL) ?: 1;
	}
	if (result > 0)
		result = take_entry(entry, indexed);
	if (handed->is_shared) {
		entry->shard.file = SHARED_COPY;
		entry->shard.base = handed->base;
		entry->file.size = 0;
	}
	return result;
}

static int identify(struct scanner *scanner, const struct format_ops **format)
{
	int err = 0;

	*format = &format_list;
	if (!part_is_files(scanner->part))
		err = format_identify(scanner, format);
	if (err == 0 && part_is_leaf(scanner->part) && !(*format)->columnar)
		return fail(EINVAL,
			    "it is %s, unlike the files before it; give a pattern that matches one "
			    "kind",
			    (*format)->name);
	return err;
}

static int scan(struct entry *entry, struct scanner *scanner, const struct source *source)
{
	struct shard *shard = &entry->shard;
	int err;

	validators_settle(&entry->validators, &entry->validators.version);
	/* The scanner decides how far to read, and the kernel can't guess better. */
	posix_fadvise(scanner->fd, 0, 0, POSIX_FADV_RANDOM);
	err = fingerprint_take(&entry->file, scanner->fd, &entry->validators.fingerprint);
	if (err == 0 && source->images.count)
		err = image_run_open(source, scanner, shard);
	else if (err == 0 && (err = identify(scanner, &shard->format)) == 0)
		err = shard->format->index(scanner, shard);
	return err < 0 ? err : lengths_measure(scanner, shard);
}

/* Dense fields get their room before a record is read, so a header could ask for any amount. */
static int check_shapes(const struct shard *shard, uint64_t content_size)
{
	vec_each (field, &shard->fields) {
		uint64_t elements = 1;
		bool overflows = false;

		for (uint32_t dim = 0; !field->ragged && dim < field->ndim; dim++)
			overflows |= __builtin_mul_overflow(elements, field->shape[dim], &elements);
		if (shard->count && (overflows || elements > MAX(content_size, 1)))
			return fail(EBADMSG, "it gives %s as %s, which its %lu bytes cannot hold",
				    field->name, field_phrase(field).text, content_size);
	}
	return 0;
}

static enum tolerance tolerance_of(const struct opener *opener)
{
	if (opener->on_damage)
		return TOLERATE_LOSS;
	return opener->options->on_error == RF_ON_ERROR_SKIP ? TOLERATE_DAMAGE : TOLERATE_NOTHING;
}

/* On the web, only a slash makes a folder. */
static int open_source(struct file *file, const struct source *source)
{
	struct long_path folder = { "" };

	if (!source->images.count || !is_web_url(source->path))
		return file_open_or_folder(file, source->path);
	text_append(folder.text, sizeof(folder.text), "%s/", source->path);
	return file_open_or_folder(file, folder.text);
}

int entry_open(struct entry *entry, struct source *source, size_t position, struct entry_plan *plan,
	       struct heartbeat *heartbeat, struct scan_memo *memo)
{
	const struct handed_source *handed = handoff_find(plan->opener->handed, position);
	scoped(scanner_free) struct scanner scanner = {
		.options = plan->opener->options,
		.tolerance = tolerance_of(plan->opener),
		.file = &entry->file,
		.validators = &entry->validators,
		.cache = plan->indexes.cache,
		.heartbeat = heartbeat,
		.part = source->part,
		.kind = source->kind,
		.name = source->name,
		.memo = memo,
		.threads = plan->threads,
		.fd = -1,
	};
	within_remote(plan->opener->remote, scanner_keep_waiting, &scanner);
	int indexed = 0, err;
	bool may_cache;

	scanner.fd = open_source(&entry->file, source);
	err = MIN(scanner.fd, 0);
	if (entry->file.reader && (plan->threads > 1 || !plan->opener->may_use_threads))
		entry->file.reader->most_ahead = PIECES_AHEAD_ALONE;
	if (err == 0 && source->known && !entry->file.is_folder)
		err = file_identity_verify(source->path, &source->identity, &entry->file.identity);
	if (err < 0)
		return err;
	if (source->part && !(entry->part = strdup(source->part)))
		return fail_no_memory();
	entry->validators.version = file_version_of(&entry->file);
	if (handed)
		indexed = use_handed(entry, &scanner, plan, handed);
	else if (plan->given->map)
		indexed = use_given(entry, &scanner, source, plan, position);
	/* A given index may lack the chunks that this cache makes necessary. */
	may_cache = !handed && !plan->opener->on_damage && !entry->validators.warnings.count;
	if (!indexed && may_cache)
		indexed = use_cached(entry, &scanner, source, plan, position);
	err = indexed;
	if (!indexed && !plan->may_scan) {
		entry_free(entry);
		return 0;
	}
	if (!indexed)
		err = scan(entry, &scanner, source);
	if (err >= 0 && !handed)
		err = remote_check(plan->opener->remote)
			      ?: check_shapes(&entry->shard,
					      shard_is_grouped(&entry->shard)
						      ? most_decoded(entry->file.size)
						      : entry->file.size);
	if (err >= 0 && !indexed && may_cache &&
	    (!plan->given->map || entry->file.load_chunk || source->part))
		put_in_cache(entry, source, plan);
	if (err >= 0 && !(handed && handed->file != NO_HANDED_FILE))
		err = cached_copy_settle(scanner.cache, &entry->file, &entry->shard);
	if (err < 0)
		return entry->file.remote &&
				       !strncmp(rf_last_error(), source->path, strlen(source->path))
			       ? err
			       : fail_within(err, "%s", source->path);
	entry->file.fingerprint = entry->validators.fingerprint;
	source->known = true;
	source->identity = entry->file.identity;
	entry->is_open = true;
	return !indexed;
}
