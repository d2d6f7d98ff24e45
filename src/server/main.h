#pragma once

/*
 * Runs a private server on SERVER_SOCKET_FD, for the parent process. What goes wrong is told to
 * the client; this fails only if there is none.
 */
int server_main(void);

/* Likewise, keeps a metrics file current. */
int exporter_main(void);

/* Takes this name, sheds what it has inherited, and returns a pidfd for whoever spawned it. */
int server_tie_to_trainer(const char *name);
