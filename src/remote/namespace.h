/* Objects seen as files and folders, through the thread's scope. Each is looked up only once. */
#pragma once

#include "base/vec.h"
#include "remote/protocol.h"

/* On the web, only what ends in a slash is a folder. */
int remote_stat(const char *url, struct listed_name *status);

/* Appends the names in a folder, in no order. The two vectors may be one. */
int remote_list(const char *url, string_vec *files, string_vec *folders);

/* Lists some subfolders side by side, so that later calls needn't wait. */
void remote_list_ahead(const char *url, const string_vec *names);

/* Frees what has been looked up in the thread's scope. */
void remote_forget_listings(void);
