#include "dataset/entry.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "dataset/image_run.h"
#include "dataset/index_upgrade.h"
#include "dataset/lengths.h"
#include "format/cached_copy.h"
#include "format/file_list.h"
#include "format/identify.h"
#include "format/images/folder.h"

void entry_free(struct entry *entry)
{
	file_free(&entry->file);
	shard_free(&entry->shard);
	validators_free(&entry->validators);
	entry->is_open = false;
}

static bool is_current(struct scanner *scanner, const struct indexed *indexed)
{
	const struct validators *then = &indexed->validators;
	struct file_version now = file_version_of(scanner->file);

	if (!same_text(indexed->path, scanner->file->path) ||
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
	size_t count = plan->index->entries.count;
	const char *name = strrchr(scanner->file->path, '/');
	bool has_name = false;

	for (size_t i = 0; i < count; i++) {
		int result;

		*found = &plan->index->entries.at[(position + i) % count];
		if (!same_text(strrchr((*found)->path, '/'), name) &&
		    (count > 1 || plan->sources > 1))
			continue;
		has_name = true;
		result = is_same_data(scanner, *found);
		if (result)
			return MIN(result, 0);
	}
	return fail(ESTALE, "the index, %s, %s; make it again with 'ringfeed index'",
		    scanner->options->index,
		    has_name ? "was made from other content" : "doesn't cover this file");
}

static int copy_bytes(byte_vec *to, const byte_vec *from)
{
	return bytes_append(to, from->at, from->count);
}

/* Returns 1, or 0 if it has to be scanned after all. */
static int adopt(struct entry *entry, struct scanner *scanner, const struct indexed *indexed)
{
	const struct validators *then = &indexed->validators;
	struct validators *now = &entry->validators;
	int result = then->rewritings.count ? cached_copy_find(scanner, then) : 1;

	if (result <= 0)
		return result;
	if (index_is_outdated(scanner, indexed))
		return 0;
	now->fingerprint = then->fingerprint;
	now->has_damage = then->has_damage;
	if (copy_bytes(&now->dependencies, &then->dependencies) < 0 ||
	    copy_bytes(&now->warnings, &then->warnings) < 0 ||
	    copy_bytes(&now->rewritings, &then->rewritings) < 0)
		return -ENOMEM;
	result = indexed_shard(indexed, &entry->shard);
	return result < 0 ? result : 1;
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

static int use_index(struct entry *entry, struct scanner *scanner, const struct source *source,
		     const struct entry_plan *plan, size_t position)
{
	const struct indexed *indexed;
	int result;

	if (plan->index_is_given) {
		result = find_given(scanner, plan, position, &indexed);
		if (result < 0)
			return result;
	} else if (position < plan->index->entries.count) {
		indexed = &plan->index->entries.at[position];
		if (!is_current(scanner, indexed))
			return 0;
	} else {
		return 0;
	}
	result = !entry->file.is_folder
			 ? 1
			 : has_every_image(scanner, source, indexed, !plan->index_is_given);
	if (result == 0 && plan->index_is_given)
		scanner_warn(scanner, "it has other images than the index, so it was listed again");
	return result > 0 ? adopt(entry, scanner, indexed) : result;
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
	else if (err == 0 && (err = format_identify(scanner, &shard->format)) == 0)
		err = shard->format->index(scanner, shard);
	return err < 0 ? err : lengths_measure(scanner, shard, source->name);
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

int entry_open(struct entry *entry, struct source *source, size_t position,
	       const struct entry_plan *plan, struct heartbeat *heartbeat)
{
	scoped(scanner_free) struct scanner scanner = {
		.options = plan->opener->options,
		.tolerance = tolerance_of(plan->opener),
		.file = &entry->file,
		.validators = &entry->validators,
		.cache = plan->cache,
		.heartbeat = heartbeat,
		.threads = plan->threads,
		.fd = file_open_or_folder(&entry->file, source->path),
	};
	int indexed, err = MIN(scanner.fd, 0);

	if (err == 0 && source->known && !entry->file.is_folder)
		err = file_identity_verify(source->path, &source->identity, &entry->file.identity);
	if (err < 0)
		return err;
	entry->validators.version = file_version_of(&entry->file);
	err = indexed = use_index(entry, &scanner, source, plan, position);
	if (!indexed && !plan->may_scan) {
		entry_free(entry);
		return 0;
	}
	if (!indexed)
		err = scan(entry, &scanner, source);
	if (err >= 0)
		err = check_shapes(&entry->shard, entry->file.size);
	if (err >= 0)
		err = cached_copy_settle(plan->cache, &entry->file, &entry->shard);
	if (err < 0)
		return fail_within(err, "%s", source->path);
	entry->file.fingerprint = entry->validators.fingerprint;
	source->known = true;
	source->identity = entry->file.identity;
	entry->is_open = true;
	return !indexed;
}
