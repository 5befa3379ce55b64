entry:
    lddw %r1, greeting+1
    ldxb %r0, [%r1]         # 0x69
    exit

.rodata
greeting: .asciz "hi"
