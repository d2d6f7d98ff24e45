/* JSON Lines, and files that are one JSON value. */
#pragma once

/* The bits of a shard's variant. */
enum {
	JSON_NOT_OBJECTS = 1,
	JSON_IN_ARRAY = 2,
	JSON_ONE_OBJECT = 4, /* in a file that isn't named as JSON Lines */
	JSON_NESTS = 8,	     /* that object holds an array or an object */
};
