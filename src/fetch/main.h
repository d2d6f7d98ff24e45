#pragma once

/* Runs a fetcher for the process that spawned it, until that ends. `owner` is its pidfd, or an
 * error.
 */
int fetcher_main(int owner);
