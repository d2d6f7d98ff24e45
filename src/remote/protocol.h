/*
 * The messages between a fetcher and those who want what it fetches, over SOCK_SEQPACKET, one to a
 * packet. Answers come in any order. Closing the socket withdraws every request and hold.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "base/error.h"

#define FETCHER_SUBCOMMAND "__fetch"
#define REMOTE_PACKET_MAX (32 * KIB)
#define RECIPE_SIZE 56

/* A scan reads on in pieces of this size, which later ranges can be put together from. */
#define SCAN_PIECE MIB

enum item_kind {
	ITEM_RANGE,
	ITEM_UNPACKED, /* the content of a compressed object */
	ITEM_ROWS,     /* a column of a row group, decoded: see storage/rows.h */
	ITEM_STATUS,   /* an object's size and version, which come in the answer */
	ITEM_LISTING,  /* a page of a folder: each listed_name, and its name with a NUL */
};

/* With its URL, this is all that decides an item's bytes. */
struct remote_item {
	uint64_t kind;
	uint64_t version, object_size;
	uint64_t offset, size;	     /* in the object */
	uint8_t recipe[RECIPE_SIZE]; /* how rows are decoded */
};

enum remote_verb {
	VERB_GET,
	VERB_SCAN,    /* the same, but it is cached only while there is plenty of room */
	VERB_PASS,    /* or not at all */
	VERB_HOLD,    /* fetch it when there is room, and keep it in place of what the id had */
	VERB_RELEASE, /* the hold with this id */
};

/* The ids of a connection's holds are below this. */
#define MAX_HOLDS_AHEAD 65536

/* Three strings follow: the URL, its secret (see remote.h), and a listing's token. */
struct remote_request {
	uint64_t id;
	uint64_t verb;
	uint64_t expected_size; /* of a decoded item, or 0 */
	struct remote_item item;
};

/* The id of an answer which only says that the fetcher is still trying. */
#define STILL_TRYING UINT64_MAX

/* A string follows: what went wrong, or the next page's token. A descriptor has the bytes. */
struct remote_reply {
	uint64_t id;
	int64_t error;
	uint64_t size, version;
};

struct listed_name {
	uint64_t size;
	uint64_t version; /* 0 for a folder */
};

struct remote_figures {
	uint64_t bytes, requests;
	uint64_t retries, hedges; /* among those */
	uint64_t hits, misses;	  /* of ranges in the cache */
	uint64_t uncached;	  /* misses that there was no room to keep */
	uint64_t restarts;
};

/* A memfd that the owner shares with each of its fetchers in turn. */
struct fetcher_page {
	char cache_dir[PATH_MAX]; /* or "" */
	int64_t cache_size;
	double stall_timeout;
	uint64_t nonce; /* the version of objects that have none */

	_Atomic uint64_t heartbeats;
	_Atomic bool has_been_answered; /* so a host that cannot be reached is no typing error */
	uint32_t
		had_credentials; /* a bit for each scheme, so that a failure to get them may pass */
	struct remote_figures figures;
	_Atomic uint64_t notices;
	char notice[MESSAGE_MAX / 2]; /* the latest, for the log */
};
