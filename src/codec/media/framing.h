/* FFmpeg takes a file that is cut short for a shorter one, so its framing is checked first. */
#pragma once

#include "codec/media/input.h"

/* -EBADMSG if a part of it claims more bytes than there are. */
int framing_check(struct media_input *input);
