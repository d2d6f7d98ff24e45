#include "base/os/sysfile.h"

#include <fcntl.h>
#include <limits.h>

#include "base/cleanup.h"
#include "base/text.h"

bool sysfile_read(const char *folder, const char *name, char *text, size_t size)
{
	scoped_fd int fd = -1;
	char path[PATH_MAX];
	size_t used = 0;
	ssize_t got = 0;

	text[0] = '\0';
	if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
		return false;
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	while (used < size - 1 && (got = read(fd, text + used, size - 1 - used)) > 0)
		used += (size_t)got;
	text[used] = '\0';
	return got >= 0;
}

bool sysfile_number(const char *folder, const char *name, uint64_t *number)
{
	char text[32];
	const char *at = text;

	return sysfile_read(folder, name, text, sizeof(text)) && text_take_number(&at, number);
}

uint64_t sysfile_value(const char *text, const char *key, uint64_t otherwise)
{
	size_t length = strlen(key);

	for (const char *at = strstr(text, key); at; at = strstr(at + 1, key)) {
		const char *value = at + length + strspn(at + length, ": \t");
		uint64_t number;

		if ((at == text || at[-1] == '\n') && value > at + length &&
		    text_take_number(&value, &number))
			return number;
	}
	return otherwise;
}
