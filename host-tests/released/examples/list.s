# Builds a list of the numbers up to 100,000 on the collected heap, and returns their sum.
# It needs no clang:  stillpoint run examples/list.s --stats
#
# A node is 16 bytes: a pointer to the next node, and a number.

entry:
    lddw %r1, count
    ldxw %r6, [%r1]
    mov %r7, 0                  # the list so far
more:
    mov %r1, %r6
    mov %r2, %r7
    call push                   # the list may move during this call, and r7 with it
    mov %r7, %r0
    sub %r6, 1
    jne %r6, 0, more

    mov %r0, 0
walk:
    ldxdw %r1, [%r7+8]
    add %r0, %r1
    ldxdw %r7, [%r7]
    jne %r7, 0, walk
    exit

# A new node that holds the number in r1, before the list in r2.
push:
    mov %r6, %r1
    mov %r7, %r2
    mov %r1, 16                 # the size of an element
    mov %r2, 1                  # and how many
    call gc_calloc
    stxdw [%r0], %r7
    stxdw [%r0+8], %r6
    exit

.rodata
count:
    .long 100000
