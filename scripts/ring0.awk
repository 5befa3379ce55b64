# Reads `objdump -d --syms --no-show-raw-insn`, and prints each instruction that ring 0 cannot have:
# one that uses the state of the FPU, or memory under the stack pointer. It fails if there is any.

function hex(digits,    value, i) {
    for (i = 1; i <= length(digits); i++)
        value = 16 * value + index("0123456789abcdef", substr(digits, i, 1)) - 1
    return value
}

function refuse(reason) {
    print name " " reason ":" $0
    refused++
}

/^[0-9a-f]+ .* F \.text/ { split($0, columns, "\t"); size[$1] = hex(substr(columns[2], 1, 16)); next }
/^[0-9a-f]+ <.*>:$/ { name = $2; has_frame = table = 0; end = size[$1] ? hex($1) + size[$1] : 0; next }
!/^ *[0-9a-f]+:\t/ { next }
{ address = hex(substr($1, 1, length($1) - 1)) }

# A generated function ends with its jump tables, which are data. It takes the address of each.
$2 == "movslq" && taken > address && taken < end && (!table || taken < table) { table = taken }
{ taken = $2 == "lea" && $4 == "#" ? hex($5) : 0 }
table && address >= table && address < end { next }
{ instructions++ }

/%[xyz]mm[0-9]/ || $2 ~ /mxcsr$|^vzero/ { refuse("uses SSE") }
/%mm[0-7]/ || $2 == "emms" { refuse("uses MMX") }
# Only the names of x87's instructions start with an f. So does the prefix `fs`.
$2 ~ /^f/ && $2 != "fs" { refuse("uses x87") }

# A frame pointer reaches the red zone when it is used beyond all that the function has pushed.
$2 == "mov" && $3 == "%rsp,%rbp" { has_frame = 1; frame = 0 }
$2 == "push" { frame += 8 }
$2 == "sub" && $3 ~ /^\$0x[0-9a-f]+,%rsp$/ { frame += hex(substr($3, 4, length($3) - 8)) }
$2 == "add" && $3 == "$0xffffffffffffff80,%rsp" { frame += 128 }
$2 == "lea" { next }
# What follows a function's end, such as the shared tails of fault exits, runs in other frames.
has_frame && end && address >= end { has_frame = 0 }

# With an index it proves nothing: LLVM folds the -1 of `array[i - 1]` into the displacement.
/-0x[0-9a-f]+\(%rsp\)/ { refuse("uses the red zone") }
has_frame && match($0, /-0x[0-9a-f]+\(%rbp\)/) {
    if (hex(substr($0, RSTART + 3, RLENGTH - 9)) > frame)
        refuse("uses the red zone")
}

END {
    print instructions + 0 " instructions, " refused + 0 " unfit for ring 0"
    exit refused || !instructions
}
