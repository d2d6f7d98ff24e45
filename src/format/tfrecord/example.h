/* tf.train.Example and SequenceExample, read straight from protobuf's wire format. */
#pragma once

#include "format/sink.h"

enum likeness {
	LIKE_OTHER_DATA,
	LIKE_EITHER, /* it has no features, and nothing else */
	LIKE_AN_EXAMPLE,
};

/* Protobuf has no signature, so this goes by structure. Returns a likeness or -ENOMEM. */
int example_likeness(const uint8_t *payload, size_t size);

/* Puts each feature; -EBADMSG if the payload is malformed. It keeps buffers in the sink's state. */
int example_parse(const uint8_t *payload, size_t size, struct sink *sink);
