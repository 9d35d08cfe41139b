/* The system calls that BusyBox has no applet for. An ADDRESS that starts with @ is abstract.
 * usage: probe listen ADDRESS | connect ADDRESS | truncate PATH | openpty
 */
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int use_socket(const char *name, int is_server) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, name, sizeof address.sun_path - 1);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + strlen(address.sun_path);
    if (name[0] == '@') address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (!is_server) return connect(fd, (struct sockaddr *)&address, length);
    if (bind(fd, (struct sockaddr *)&address, length) || listen(fd, 64)) return -1;
    /* The parent exits once the socket accepts connections. */
    if (fork() == 0) pause();
    return 0;
}

/* Opens the other side of a new terminal as glibc's openpty does. */
static int open_terminal(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    return master < 0 || unlockpt(master) || ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY) < 0;
}

int main(int argc, char **argv) {
    int result;
    if (argc == 2 && !strcmp(argv[1], "openpty")) result = open_terminal();
    else if (argc == 3 && !strcmp(argv[1], "truncate")) result = truncate(argv[2], 0);
    else if (argc == 3) result = use_socket(argv[2], !strcmp(argv[1], "listen"));
    else return 2;
    if (result) perror(argv[1]);
    return result != 0;
}
