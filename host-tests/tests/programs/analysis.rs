//! What the analysis achieves: layouts, checks removed, and frames and loans kept off the heap.

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::{CompileOptions, Image, Lowering, Tier};
use stillpoint_tests::bpf::{Engine, assemble, call, compile_c, instantiate, limits, load};
use stillpoint_tests::{repository, shapes};

use crate::image_of;

fn lower(image: &Image, options: CompileOptions) -> Lowering<'static> {
    load(image, Engine::Interp).lower(&options).unwrap()
}

fn layouts(image: &Image, options: CompileOptions) -> Vec<String> {
    let mut layouts: Vec<_> =
        lower(image, options).sites().map(|(_, layout)| layout.to_string()).collect();
    layouts.sort();
    layouts.dedup();
    layouts
}

fn program(path: &str) -> Image<'static> {
    image_of(&repository().join("host-tests").join(path))
}

#[test]
fn links_are_plain_references() {
    let of =
        |name| layouts(&program(&format!("workloads/managed/{name}.c")), CompileOptions::new());
    assert_eq!(of("binary_trees"), ["reference*2"]);
    assert_eq!(of("avl_tree"), ["reference*2,number*2"]);
    assert_eq!(of("conntrack"), ["[reference]", "reference*64", "reference,number*5"]);
    assert_eq!(of("trie"), ["[number]", "[reference]", "reference*9,number"]);
    assert_eq!(of("vector"), ["[number*2,reference,number]", "reference,number"]);
}

#[test]
fn only_the_words_that_need_it_are_pairs() {
    let of = |name| layouts(&program(&format!("cases/legal/{name}.c")), CompileOptions::new());
    assert_eq!(of("tagged_pointer"), ["pair,reference*2,number"]);
    assert_eq!(of("tagged_union"), ["number,pair,reference"]);
    assert_eq!(of("chosen_field"), ["number,reference*2,number"]);
    assert_eq!(of("growing_table"), ["[reference]", "number", "reference"]);
}

#[test]
fn without_analysis_all_words_are_pairs_and_the_coarse_form_still_finds_links() {
    let image = program("workloads/managed/binary_trees.c");
    assert_eq!(layouts(&image, CompileOptions::new().without_analysis()), ["pair*2"]);
    assert_eq!(layouts(&image, CompileOptions::new().tier(Tier::Fast)), ["reference*2"]);
}

#[test]
fn checks_that_cannot_fail_are_removed() {
    let checks = |body: &str| {
        let source = format!(
            "static u32 table[64]; u64 entry(u8 *mem, u64 len) {{ u64 sum = 0; {body}; \
             return sum; }}"
        );
        lower(&compile_c(&source), CompileOptions::new()).checks()
    };
    assert_eq!(checks("sum = table[len & 63]++"), 0);
    assert_eq!(checks("sum = table[len & 127]++"), 1);
    assert_eq!(checks("for (u32 i = 0; i < 64; i++) sum = sum * 3 + table[i]++"), 0);
    assert_eq!(checks("if (len >= 100) for (u32 i = 0; i < 100; i++) sum = sum * 3 + mem[i]"), 0);
    assert_eq!(checks("if (len >= 99) for (u32 i = 0; i < 100; i++) sum = sum * 3 + mem[i]"), 1);
}

#[test]
fn bytes_between_two_that_were_checked_need_no_check() {
    let image =
        assemble("ldxw r0, [r1+8]\nldxb r0, [r1+2]\nldxdw r0, [r1+4]\nldxh r0, [r1+11]\nexit");
    for tier in [Tier::Opt, Tier::Fast] {
        let options = CompileOptions::new().tier(tier);
        assert_eq!(lower(&image, options).checks(), 3);
        assert_eq!(lower(&image, options.trusted()).checks(), 3);
    }
}

#[test]
fn an_index_that_no_branch_tests_leaves_the_fields_before_its_array_alone() {
    for (index, step) in [("", 8), ("lsh r1, 3", 1), ("mul r1, 24", 1)] {
        let source = format!(
            "ldxdw r7, [r1]; mov r1, 1; mov r2, 80; call gc_calloc; stxdw [r0], r7; mov r6, 0; \
             more: mov r1, r6; {index}; add r1, r0; stxdw [r1+8], r0; add r6, {step}; add r7, -1; \
             jne r7, 0, more; exit"
        );
        let found = layouts(&assemble(&source.replace(';', "\n")), CompileOptions::new());
        assert!(found[0].starts_with("number,reference"), "{index}: {found:?}");
    }
}

#[test]
fn a_program_that_allocates_nothing_and_lets_nothing_escape_needs_no_heap() {
    for name in ["cursor_in_frame", "function_table", "running_length", "string_table"] {
        let image = program(&format!("cases/legal/{name}.c"));
        for engine in [Engine::Opt, Engine::Fast] {
            assert!(!lower(&image, engine.options().unwrap()).needs_heap(), "{name}");
            let mut instance = instantiate(&load(&image, engine), &limits().heap(0));
            assert!(call(&mut instance, &mut [0; 100]).is_ok(), "{name}");
        }
    }
    assert!(lower(&program("cases/legal/returned_frame.c"), CompileOptions::new()).needs_heap());
}

/// Each of `sites` objects joins one register, which is then copied as many times. One more stays apart.
fn crowded(sites: usize) -> Image<'static> {
    let site = "mov r1, 16\nmov r2, 1\ncall gc_calloc\nstdw [r0+8], 7\njeq r7, 1, +1\nmov r6, r0\nstxdw [r6], r0\n";
    let apart = "mov r1, 24\nmov r2, 1\ncall gc_calloc\nstxdw [r0+8], r0";
    assemble(&format!(
        "ldxb r7, [r1]\n{}{apart}\nldxdw r0, [r6]\nldxdw r0, [r0+8]\nexit",
        site.repeat(sites)
    ))
}

#[test]
fn short_of_budget_the_analysis_gives_up_on_the_crowded_objects_alone() {
    let apart = "number,reference,number";
    for (sites, expected) in [(10, [apart, "reference,number"]), (600, [apart, "pair*2"])] {
        let image = crowded(sites);
        assert_eq!(layouts(&image, CompileOptions::new()), expected);
        for engine in [Engine::Opt, Engine::Fast] {
            assert_eq!(call(&mut instantiate(&load(&image, engine), &limits()), &mut [0]), Ok(7));
        }
    }
}

#[test]
fn past_its_budget_the_analysis_knows_nothing_and_the_program_still_runs() {
    for links in [10, 1000] {
        // Each link learns of its pointer only in the round after the one before.
        let objects = (0..links).map(|link| format!(".section .bss.{link}; g{link}: .zero 8; "));
        let copies = (1..links).rev().map(|link| {
            format!("lddw r1, g{}; ldxdw r2, [r1]; lddw r1, g{link}; stxdw [r1], r2; ", link - 1)
        });
        let source = format!(
            "{}lddw r1, g0; stxdw [r1], r1; mov r0, 7; exit; {}",
            copies.collect::<String>(),
            objects.collect::<String>()
        );
        let image = assemble(&source.replace(';', "\n"));
        assert_eq!(lower(&image, CompileOptions::new()).is_analysed(), links == 10);
        assert_eq!(call(&mut instantiate(&load(&image, Engine::Fast), &limits()), &mut [0]), Ok(7));
    }
}

/// Lowering looks at the owners of each operand, so many branches on many owners would take quadratic time.
#[test]
fn branches_count_against_the_budget_by_the_owners_that_they_compare() {
    for sites in [50, 1200] {
        let image = assemble(&(shapes::named("compared_sites.s").source)(sites));
        assert_eq!(
            lower(&image, CompileOptions::new().tier(Tier::Fast)).is_analysed(),
            sites == 50
        );
    }
}

/// Each of 1,000 accesses may reach each of 1,000 globals, in a section that the solver need not look into.
#[test]
fn accesses_that_reach_many_globals_take_memory_in_proportion() {
    let site = "mov r1, 1; mov r2, 16; call gc_calloc; jne r9, 1, +1; mov r6, r0; ";
    let exposed = format!("{}mov r1, r6; add r1, r9; stxdw [r1], r6", site.repeat(3));
    let globals: String = (0..1000).map(|it| format!("lddw r1, big+{}; ", 520 * it)).collect();
    let fill = "mov r1, r6; mov r3, 9; call memset; ";
    for (before, access, section) in
        [(&*exposed, "ldxb r0, [r6]; ", ".bss"), ("lddw r1, word; stxdw [r1], r1", fill, ".rodata")]
    {
        let source = format!(
            "ldxdw r9, [r1]; lddw r6, big; {before}; {globals}lddw r6, big; add r6, r9; {}exit; \
             .data; word: .zero 8; {section}; big: .zero 520000",
            access.repeat(1000)
        );
        let options = CompileOptions::new().tier(Tier::Fast).memory(20 << 20);
        let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
        assert!(program.compile(&options, &MappedCode).is_ok(), "{access}");
    }
}

fn checks_in(source: &str) -> usize {
    lower(&assemble(&source.replace(';', "\n")), CompileOptions::new()).checks()
}

#[test]
fn a_counter_is_bounded_by_the_one_that_the_loop_tests() {
    let walk = |end| {
        checks_in(&format!(
            "lddw r1, table; mov r2, 0; more: stw [r1], 1; add r1, 4; add32 r2, 2; jne32 r2, {end}, more; exit; \
             .bss; table: .zero 32"
        ))
    };
    assert_eq!([walk(16), walk(18), walk(17)], [0, 1, 1]);
}

#[test]
fn a_counter_is_bounded_across_an_inner_loop_that_only_reloads_it() {
    let walk = |inner| {
        checks_in(&format!(
            "lddw r1, table; mov r2, 0; outer: stxdw [r10-8], r1; mov r3, 0; \
             inner: stxw [r1], r3; ldxdw r1, [r10-8]; {inner}; add r3, 1; jne r3, 4, inner; \
             add r1, 4; add r2, 1; jne r2, 8, outer; exit; .bss; table: .zero 32"
        ))
    };
    assert_eq!([walk(""), walk("stxdw [r10-8], r1"), walk("add r1, 1")], [0, 0, 1]);
}

#[test]
fn a_copy_of_constant_length_shows_that_its_pointers_are_inside() {
    let after = |len| {
        checks_in(&format!(
            "lddw r6, table; add r6, r2; mov r1, r6; mov r2, r6; mov r3, {len}; call memcpy; \
             jeq r7, 0, +1; mov r0, 0; ldxb r0, [r6]; exit; .bss; table: .zero 200"
        ))
    };
    assert_eq!([after(100), after(0)], [0, 1]);
}

#[test]
fn a_word_that_holds_spills_of_both_sizes_keeps_the_range_of_each() {
    let index = |most| {
        checks_in(&format!(
            "stxdw [r10-8], r1; ldxdw r3, [r10-8]; and r2, {most}; stxw [r10-8], r2; ldxw r2, [r10-8]; \
             lddw r1, table; add r1, r2; ldxb r0, [r1]; exit; .bss; table: .zero 32"
        ))
    };
    assert_eq!([index(31), index(63)], [0, 1]);
}

#[test]
fn a_byte_that_may_be_part_of_a_pointer_is_still_a_byte() {
    let lookup = |size| {
        checks_in(&format!(
            "lddw r1, word; ldxb r2, [r1+3]; lddw r1, table; add r1, r2; ldxb r0, [r1]; exit; \
             .data; word: .quad word; .bss; table: .zero {size}"
        ))
    };
    assert_eq!([lookup(256), lookup(255)], [0, 1]);
}

#[test]
fn a_table_that_stored_bytes_index_keeps_its_references() {
    let of = |bound| {
        let source = format!(
            "struct node {{ struct node *next[4]; u64 count; }};
             u64 entry(u8 *mem, u64 len) {{
                 volatile u8 *path = gc_alloc(len);
                 struct node *node = gc_new(struct node);
                 path[1] = *mem % {bound};
                 node->count = len;
                 node->next[path[1]] = node;
                 return ((volatile struct node *)node)->count;
             }}"
        );
        layouts(&compile_c(&source), CompileOptions::new())
    };
    assert_eq!(of(4), ["[number]", "reference*4,number"]);
    assert_eq!(of(5), ["[number]", "pair*5"]);
}

#[test]
fn a_count_that_is_stored_within_its_array_leaves_the_other_fields_alone() {
    let of = |has_room: &str| {
        let source = format!(
            "struct stack {{ int count; struct stack *items[4]; u64 pushes; }};
             static __attribute__((noinline)) void push(struct stack *s) {{
                 s->pushes++;
                 if ({has_room}) s->items[s->count++] = s;
             }}
             static __attribute__((noinline)) u64 pop_two(struct stack *s) {{
                 u64 sum = 0;
                 if (s->count) sum += s->items[--s->count]->pushes;
                 if (s->count) sum += s->items[--s->count]->pushes;
                 return sum;
             }}
             u64 entry(u8 *mem, u64 len) {{
                 struct stack *s = gc_new(struct stack);
                 while (len--) push(s);
                 return pop_two(s);
             }}"
        );
        layouts(&compile_c(&source), CompileOptions::new())
    };
    for has_room in ["s->count < 4", "s->count != 4"] {
        assert_eq!(of(has_room), ["number,reference*4,number"], "{has_room}");
    }
    assert!(of("s->count < 5")[0].ends_with("pair*5"));
}

#[test]
fn a_test_of_a_count_plus_a_constant_does_not_put_its_bound_past_the_array() {
    let wraps = "add32 r1, 1; jne32 r1, 12, +1; mov r1, 0";
    let falls = "jlt32 r1, 2, +3; add32 r1, -2; jlt32 r1, 11, +1; call abort";
    for step in [wraps, falls] {
        let source = format!(
            "mov r1, 112; mov r2, 1; call gc_calloc; mov r6, r0; stdw [r6+104], 7; ldxw r1, [r6]; {step}; \
             stxw [r6], r1; stw [r6], 3; ldxw r1, [r6]; lsh r1, 3; add r1, r6; stxdw [r1+8], r6; exit"
        );
        let found = layouts(&assemble(&source.replace(';', "\n")), CompileOptions::new());
        assert_eq!(found, ["number,reference*12,number"], "{step}");
    }
}

#[test]
fn two_counters_that_bound_each_other_do_not_use_up_the_budget() {
    let source = "mov r3, 0; mov r4, 1; more: ldxb r0, [r1]; jeq r0, 0, +1; add32 r4, 1; add r3, 1; \
         jlt r3, r4, more; exit";
    assert!(lower(&assemble(&source.replace(';', "\n")), CompileOptions::new()).is_analysed());
}

/// Each branch tests a value that 60 live others are a constant away from.
#[test]
fn looking_for_the_bounds_of_indices_takes_memory_in_proportion() {
    let slots = |each: fn(usize) -> String| (1..=60).map(|it| each(8 * it)).collect::<String>();
    let source = format!(
        "ldxdw r6, [r1]; mov r1, 64; mov r2, 1; call gc_calloc; mov r1, r6; add r1, r0; stxdw [r1], r0; \
         {}{}mov r0, 0; {}{}exit",
        "jeq r6, 1000, +0; ".repeat(10),
        slots(|at| format!("mov r1, r6; add r1, {at}; stxdw [r10-{at}], r1; ")),
        "jgt r6, 77, +0; ".repeat(800),
        slots(|at| format!("ldxdw r1, [r10-{at}]; xor r0, r1; ")),
    );
    let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
    assert!(program.compile(&CompileOptions::new().memory(6 << 20), &MappedCode).is_ok());
}

#[test]
fn an_int_keeps_its_range_as_it_falls() {
    let index = |least| {
        checks_in(&format!(
            "and r2, 31; jlt r2, {least}, out; add32 r2, -1; lddw r1, table; add r1, r2; ldxb r0, [r1]; \
             out: exit; .bss; table: .zero 31"
        ))
    };
    assert_eq!([index(1), index(0)], [0, 1]);
}

#[test]
fn what_follows_a_call_that_ends_the_run_is_not_reached_from_it() {
    let index = |call| {
        checks_in(&format!(
            "mov r6, r2; jlt r6, 32, fits; call {call}; fits: lddw r1, table; add r1, r6; ldxb r0, [r1]; exit; \
             .bss; table: .zero 32"
        ))
    };
    assert_eq!(["abort", "_Exit", "gc_room"].map(index), [0, 0, 1]);
}

#[test]
fn a_pointer_that_is_null_or_into_an_array_needs_no_virtual_address() {
    let source = "ldxb r6, [r1]; mov r1, 8; mov r2, 8; call gc_try_calloc; lsh r6, 8; add r0, r6; \
         jeq r6, 0, +1; add r0, 8; ldxdw r0, [r0]; exit";
    let image = assemble(&source.replace(';', "\n"));
    let used_bytes = |engine| {
        let mut instance = instantiate(&load(&image, engine), &limits());
        call(&mut instance, &mut [0]).unwrap();
        instance.stats().used_bytes
    };
    assert_eq!(used_bytes(Engine::Opt) + 8, used_bytes(Engine::Fast));
}

#[test]
fn an_object_has_a_virtual_address_only_if_the_program_looks_at_one() {
    let used_bytes = |look: &str| {
        let source = format!("mov r1, 16\nmov r2, 1\ncall gc_calloc\n{look}\nexit");
        let mut instance = instantiate(&load(&assemble(&source), Engine::Opt), &limits());
        call(&mut instance, &mut []).unwrap();
        instance.stats().used_bytes
    };
    assert_eq!((used_bytes("ldxdw r0, [r0]"), used_bytes("rsh r0, 3")), (24, 32));
}
