#include "cache/claims.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

/* Each kind of claim has its own stretch of the offsets. */
#define STRETCH ((uint64_t)1 << 61)
#define WORK_AT STRETCH
#define OFFERS_AT (2 * STRETCH)

#define ROOM_MAX ((uint64_t)1 << 46)
#define FD_BITS 20
#define OFFER_SPAN ((uint64_t)1 << (FD_BITS + 22))

typedef bool claim_visitor(void *context, uint64_t start, uint64_t length);

void claims_open(struct claims *claims, const char *folder)
{
	if (claims->is_open)
		return;
	claims->fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	claims->is_open = claims->fd >= 0;
}

/* A length of 0 reaches to the end. */
static void set(const struct claims *claims, short type, uint64_t start, uint64_t length)
{
	if (claims->is_open)
		fcntl(claims->fd, F_OFD_SETLK,
		      &(struct flock){ type, SEEK_SET, (off_t)start, (off_t)length });
}

void claims_close(struct claims *claims)
{
	/* A child that was forked meanwhile would keep them. */
	set(claims, F_UNLCK, 0, 0);
	if (claims->is_open)
		close(claims->fd);
	*claims = (struct claims){ 0 };
}

/* The kernel names any one lock that is in the way, so each side of that is searched in turn. */
static bool visit_others(const struct claims *claims, uint64_t start, uint64_t end,
			 claim_visitor *visit, void *context)
{
	while (claims->is_open && start < end) {
		struct flock lock = { F_WRLCK, SEEK_SET, (off_t)start, (off_t)(end - start) };

		if (fcntl(claims->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ||
		    !lock.l_len)
			break;
		if (visit(context, (uint64_t)lock.l_start, (uint64_t)lock.l_len) ||
		    visit_others(claims, start, (uint64_t)lock.l_start, visit, context))
			return true;
		start = (uint64_t)(lock.l_start + lock.l_len);
	}
	return false;
}

static bool stop_at_once(void *context, uint64_t start, uint64_t length)
{
	return true;
}

/* Two that ask at the same moment may both be refused, but never both be granted. */
static bool take_alone(struct claims *claims, uint64_t at)
{
	set(claims, F_RDLCK, at, 1);
	if (!visit_others(claims, at, at + 1, stop_at_once, NULL))
		return true;
	set(claims, F_UNLCK, at, 1);
	return false;
}

/* Its first byte only marks the place. */
void claims_set_room(struct claims *claims, uint64_t bytes)
{
	while (!claims->room_at) {
		uint64_t at = (1 + now_ns() % (STRETCH / ROOM_MAX - 2)) * ROOM_MAX;

		claims->room_at = take_alone(claims, at) ? at : 0;
	}
	bytes = MIN(bytes, ROOM_MAX - 2);
	set(claims, F_RDLCK, claims->room_at, 1 + bytes);
	set(claims, F_UNLCK, claims->room_at + 1 + bytes, ROOM_MAX - 1 - bytes);
}

static bool add_room(void *total, uint64_t start, uint64_t length)
{
	*(uint64_t *)total += length - 1;
	return false;
}

uint64_t claims_room_of_others(const struct claims *claims)
{
	uint64_t total = 0;

	visit_others(claims, 0, STRETCH, add_room, &total);
	return total;
}

bool claims_take_work(struct claims *claims, uint64_t hash)
{
	return take_alone(claims, WORK_AT + hash % STRETCH);
}

void claims_end_work(struct claims *claims, uint64_t hash)
{
	set(claims, F_UNLCK, WORK_AT + hash % STRETCH, 1);
}

static uint64_t offers_of(uint64_t hash)
{
	return OFFERS_AT + hash % (STRETCH / OFFER_SPAN) * OFFER_SPAN;
}

void claims_offer(struct claims *claims, uint64_t hash, int fd, bool is_offered)
{
	if (fd < 1 << FD_BITS)
		set(claims, is_offered ? F_RDLCK : F_UNLCK,
		    offers_of(hash) + ((uint64_t)getpid() << FD_BITS) + (uint64_t)fd, 1);
}

struct search {
	bool (*accepts)(void *context, int fd);
	void *context;
};

/* In another PID namespace the numbers lead anywhere, so only a sealed memfd is considered. */
static bool open_offer(void *context, uint64_t start, uint64_t length)
{
	const struct search *search = context;
	struct phrase path = phrase_of("/proc/%lu/fd/%lu", start % OFFER_SPAN >> FD_BITS,
				       start % (1 << FD_BITS));
	char target[sizeof("/memfd:")] = "";
	scoped_fd int fd = readlink(path.text, target, sizeof(target) - 1) > 0 &&
					   same_text(target, "/memfd:")
				   ? open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
				   : -1;

	return fd >= 0 && fcntl(fd, F_GET_SEALS) > F_SEAL_SEAL &&
	       search->accepts(search->context, fd);
}

bool claims_find_offer(const struct claims *claims, uint64_t hash,
		       bool (*accepts)(void *context, int fd), void *context)
{
	return visit_others(claims, offers_of(hash), offers_of(hash) + OFFER_SPAN, open_offer,
			    &(struct search){ accepts, context });
}
