/* The wire forms of the handshake, the options and the sources. */
#pragma once

#include "dataset/index/handoff.h"
#include "dataset/sources/sources.h"
#include "wire/channel.h"

void hello_queue(struct channel *channel);
int hello_check(struct message *message);

/* Each option's name and value as text, then an empty name. Decoded strings borrow the message. */
int options_encode(byte_vec *to, const struct rf_options *options);
int options_decode(struct unread *from, struct rf_options *options);

/* These run to the end of the message. Patterns are text; files are name, path and identity. */
int specs_encode(byte_vec *to, const char *const *specs, size_t count);
int specs_decode(struct unread *from, source_vec *sources, const struct opener *opener);
int sources_encode(byte_vec *to, const source_vec *sources);
int sources_decode(struct unread *from, source_vec *sources);

/* A failure is reported by the next flush. */
void handoff_queue(struct channel *channel, const struct handoff *handoff);
int handoff_receive(struct handoff *handoff, struct message *message);
