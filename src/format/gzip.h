#pragma once

#include "format/scanner.h"

bool gzip_probe(const uint8_t *head, size_t size);

/* Replaces the scanner's content with what it unpacks to, in memory. */
int gzip_unpack(struct scanner *scanner);
