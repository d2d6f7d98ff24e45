/* Descriptors that a forked child closes. Its copies would pin memory: slots wait in a socket. */
#pragma once

void descriptor_keep_from_children(int fd);

/* Closes one of those, unless it is negative, and leaves -1. */
void descriptor_close(int *fd);
