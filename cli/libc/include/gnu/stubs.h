/* glibc's own would take eBPF for i386, and ask for a package that few have. */
