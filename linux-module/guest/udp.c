// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * UDP traffic for the guest.
 *
 *   udp echo PORT		answers in the background
 *   udp ask ADDRESS PORT N	asks once from each of N ports, always the same, and prints how many
 *				were answered and refused
 *   udp try ADDRESS PORT N	the same with little patience, where no answer is expected
 *   udp send ADDRESS PORT N	sends N datagrams from one port, and waits for nothing
 */

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_PORT = 20000, PATIENCE_MS = 30000, LITTLE_PATIENCE_MS = 1000 };

static int open_port(int port)
{
	struct sockaddr_in address = { AF_INET, htons(port) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (fd < 0 || bind(fd, (void *)&address, sizeof(address)))
		err(1, "port %d", port);
	return fd;
}

static void echo(int fd)
{
	if (daemon(0, 0))
		err(1, "daemon");
	for (;;) {
		struct sockaddr_in from;
		socklen_t size = sizeof(from);
		char text[2048];
		ssize_t len = recvfrom(fd, text, sizeof(text), 0, (void *)&from, &size);

		if (len >= 0)
			sendto(fd, text, len, 0, (void *)&from, size);
	}
}

/* It gives up at the first port that hears nothing. */
static void ask(const struct sockaddr_in *to, int count, int patience_ms)
{
	int answered = 0, refused = 0;

	for (int i = 0; i < count && answered + refused == i; i++) {
		struct pollfd port = { open_port(FIRST_PORT + i), POLLIN };
		int answer = -1;

		if (connect(port.fd, (void *)to, sizeof(*to)) ||
		    send(port.fd, &i, sizeof(i), 0) < 0)
			err(1, "cannot send");
		if (poll(&port, 1, patience_ms) == 1) {
			refused += recv(port.fd, &answer, sizeof(answer), 0) < 0 &&
				   errno == ECONNREFUSED;
			answered += answer == i;
		}
		close(port.fd);
	}
	printf("%d answered, %d refused\n", answered, refused);
}

static void send_all(const struct sockaddr_in *to, long count)
{
	int fd = open_port(0);

	while (count--) {
		if (sendto(fd, "", 1, 0, (void *)to, sizeof(*to)) < 0 && errno != ENOBUFS)
			err(1, "cannot send");
	}
}

int main(int count, char **words)
{
	struct sockaddr_in to = { AF_INET };

	if (count == 3 && !strcmp(words[1], "echo"))
		echo(open_port(atoi(words[2])));
	if (count != 5 || !inet_aton(words[2], &to.sin_addr))
		errx(2, "usage: echo PORT | ask|try|send ADDRESS PORT N");
	to.sin_port = htons(atoi(words[3]));
	if (!strcmp(words[1], "ask"))
		ask(&to, atoi(words[4]), PATIENCE_MS);
	else if (!strcmp(words[1], "try"))
		ask(&to, atoi(words[4]), LITTLE_PATIENCE_MS);
	else
		send_all(&to, atol(words[4]));
	return 0;
}
