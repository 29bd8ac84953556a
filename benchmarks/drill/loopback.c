/* Preloaded, this makes a program that would listen on all addresses listen on loopback only. */

#define _GNU_SOURCE
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
    const struct sockaddr *address = given.__sockaddr__;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    if (address->sa_family == AF_INET) {
        v4 = *given.__sockaddr_in__;
        v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        address = (struct sockaddr *)&v4;
    } else if (address->sa_family == AF_INET6) {
        v6 = *given.__sockaddr_in6__;
        v6.sin6_addr = in6addr_loopback;
        address = (struct sockaddr *)&v6;
    }
    return syscall(SYS_bind, socket, address, length);
}
