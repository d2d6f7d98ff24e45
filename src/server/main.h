#pragma once

/*
 * Runs a private server on SERVER_SOCKET_FD, for the parent process. What goes wrong is told to
 * the client; this fails only if there is none.
 */
int server_main(void);
