#include "watch/tracepoint.h"

#include <bpf/btf.h>
#include <stdio.h>

static const struct btf_type *resolve(const struct btf *btf, uint32_t id)
{
	const struct btf_type *type = btf__type_by_id(btf, id);

	while (type && (btf_is_mod(type) || btf_is_typedef(type)))
		type = btf__type_by_id(btf, type->type);
	return type;
}

static const struct btf_type *pointee(const struct btf *btf, const struct btf_type *type)
{
	return type && btf_is_ptr(type) ? resolve(btf, type->type) : NULL;
}

static const char *argument_name(const struct btf *btf, uint32_t id)
{
	const struct btf_type *type = resolve(btf, id);

	if (type && btf_is_int(type))
		return "int";
	type = pointee(btf, type);
	return type && btf_is_struct(type) ? btf__name_by_offset(btf, type->name_off) : "";
}

/* Each tracepoint has a typedef, a pointer to a function of (void *context, its arguments). */
bool tracepoint_fits(const struct btf *btf, const char *name, const char *arguments)
{
	const struct btf_type *prototype;
	char typedef_name[128];
	int id;

	snprintf(typedef_name, sizeof(typedef_name), "btf_trace_%s", name);
	id = btf__find_by_name_kind(btf, typedef_name, BTF_KIND_TYPEDEF);
	prototype = id > 0 ? pointee(btf, resolve(btf, (uint32_t)id)) : NULL;
	if (!prototype || !btf_is_func_proto(prototype))
		return false;
	for (unsigned i = 1; *arguments; i++) {
		size_t length = strcspn(arguments, " ");
		const char *actual = i < btf_vlen(prototype)
					     ? argument_name(btf, btf_params(prototype)[i].type)
					     : "";

		if (strlen(actual) != length || strncmp(actual, arguments, length) != 0)
			return false;
		arguments += length + (arguments[length] == ' ');
	}
	return true;
}
