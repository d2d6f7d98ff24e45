#pragma once

/*
 * Prints the rest of a line that has reached `column`, wrapped to go on from there. Control
 * characters and bytes that aren't UTF-8 appear as \xNN.
 */
void print_wrapped(const char *text, int column);
